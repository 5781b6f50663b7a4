// The one header that users of the C++ client include.
#pragma once

#include "client/cpp/client.h"
