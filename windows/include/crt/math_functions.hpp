// Takes the place of CUDA's header, which knows only the C libraries of Linux and Visual Studio.
// Clang has its own versions of what kernels call, and its wrapper needs these to be declared.
#pragma once

float cospif(float), erfcinvf(float), erfcxf(float), normcdff(float), normcdfinvf(float);
float rcbrtf(float), rsqrtf(float), sinpif(float);
void sincospif(float, float*, float*);
