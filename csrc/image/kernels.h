#pragma once

#include "image/drop_unsupported.h"
#include "image/enlarge.h"
#include "image/guided_median.h"
#include "image/shrink.h"
