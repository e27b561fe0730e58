#pragma once

#include "patches/score_shifts.h"
#include "patches/track.h"
