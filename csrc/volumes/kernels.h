#pragma once

#include "volumes/cost_volume.h"
#include "volumes/soft_argmin.h"
