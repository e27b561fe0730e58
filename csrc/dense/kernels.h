#pragma once

#include "dense/convolve.h"
#include "dense/instance_norm.h"
#include "dense/invert.h"
