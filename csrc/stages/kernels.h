#pragma once

#include "stages/descriptors.h"
#include "stages/match_candidates.h"
#include "stages/planes.h"
#include "stages/select_candidates.h"
#include "stages/subpixels.h"
#include "stages/volume.h"
