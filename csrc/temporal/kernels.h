#pragma once

#include "temporal/fit_motion.h"
#include "temporal/spread_correction.h"
#include "temporal/update_history.h"
#include "temporal/warp_history.h"
