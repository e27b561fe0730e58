#pragma once

#include "scene/cast_rays.h"
