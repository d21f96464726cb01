/* What the 64-bit Arm forms of the kernels share. Each file here replaces the entries that it has a better form of.
 * Every such CPU has NEON, so the plain loops that a compiler can vectorise need no form of their own. */
#pragma once

#include <arm_neon.h>

#include "base/macro.h"
#include "kernel/plain.h"

void arm_init_crc(struct kernels *kernels, enum cpu_level level);
void arm_init_image(struct kernels *kernels, enum cpu_level level);
void arm_init_number(struct kernels *kernels, enum cpu_level level);
void arm_init_unfilter(struct kernels *kernels, enum cpu_level level);
void arm_init_varint(struct kernels *kernels, enum cpu_level level);
