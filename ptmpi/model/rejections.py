"""Why a likelihood gave no value at a point, where the cause is not an exception in `reject`."""

NAN, INFINITE_AT_BOUND = "NaN", "+inf at a bound"
