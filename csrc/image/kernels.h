#pragma once

#include "image/guided_median.h"
#include "image/shrink.h"
