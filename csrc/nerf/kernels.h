#pragma once

#include "nerf/composite.h"
#include "nerf/hash_encode.h"
#include "nerf/mlp.h"
#include "nerf/place_samples.h"
#include "nerf/step_table.h"
#include "nerf/trace.h"
