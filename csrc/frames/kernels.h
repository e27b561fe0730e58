#pragma once

#include "frames/changes.h"
#include "frames/maps.h"
#include "frames/points.h"
#include "frames/stillness.h"
#include "frames/tracks.h"
