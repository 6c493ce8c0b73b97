/* For guest programs whose every step has to work. */
#include <err.h>

#define must(call)                           \
	({                                   \
		long result_ = (long)(call); \
		if (result_ == -1)           \
			err(1, "%s", #call); \
		result_;                     \
	})
