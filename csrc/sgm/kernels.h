#pragma once

#include "sgm/census.h"
#include "sgm/hint_costs.h"
#include "sgm/row_neighbours.h"

#ifdef FFX_GPU_SOURCE
#include "sgm/aggregate_gpu.h"
#else
#include "sgm/aggregate_cpu.h"
#endif
