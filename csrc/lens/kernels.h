#pragma once

#include "lens/pixel_rays.h"
#include "lens/rectify.h"
#include "lens/unrectify.h"
