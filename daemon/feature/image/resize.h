/* Resizes a picture, or makes only a part of the result. A pixel is the same whichever part it is made in.
 *
 * uint8 goes through integers and the rest through doubles, so every CPU agrees. Safe on any thread. */
#pragma once

#include "feature/image/picture.h"
#include "feature/image/taps.h"

/* `picture` holds just the inputs that resize_axis_inputs names, and becomes the wanted outputs. */
int picture_resize(struct picture *picture, const struct resize_axis *down, const struct resize_axis *across,
                   struct row_context *row);
