/* For guest programs whose every step has to work. */
#include <err.h>

#define must(call)                           \
	({                                   \
		long result_ = (long)(call); \
		if (result_ == -1)           \
			err(1, "%s", #call); \
		result_;                     \
	})

/* For a program whose one argument names what it is to do. */
struct step {
	const char *name;
	void (*run)(void);
};

#define STEP(name) { #name, name }
#define MAIN(...)                                                              \
	int main(int argc, char **argv)                                        \
	{                                                                      \
		const struct step steps[] = { __VA_ARGS__, { 0 } };            \
		for (const struct step *step = steps; step->name; step++)      \
			if (argc == 2 && !__builtin_strcmp(argv[1], step->name)) \
				return step->run(), 0;                         \
		errx(2, "the one argument must name a step");                  \
	}
