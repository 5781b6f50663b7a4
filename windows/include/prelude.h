// Comes before every file that is compiled for Windows.
#pragma once

#include <pthread.h>

// MinGW sets up such a lock at its first use, and of two threads that come at once, one then runs
// without it. Without the macro, the C++ library sets the lock up as it is made.
#undef PTHREAD_RWLOCK_INITIALIZER
