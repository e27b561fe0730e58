#pragma once

#include "sgm/census.h"
#include "sgm/fill_background.h"
#include "sgm/hint_costs.h"

#ifdef FFX_GPU_SOURCE
#include "sgm/aggregate_gpu.h"
#else
#include "sgm/aggregate_cpu.h"
#endif
