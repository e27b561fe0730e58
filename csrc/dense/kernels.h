#pragma once

#include "dense/convolve.h"
#include "dense/invert.h"
