/*
 * The sanitizers' options.  They are linked into the server, so they hold however it is started.
 */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

/*
 * A backend exits without freeing its memory, so leaks mean nothing.  After a report it must abort:
 * the postmaster takes the usual exit status, 1, for a clean exit.  handle_abort gives a failed
 * assertion a stack with line numbers.  The last two keep short-lived processes cheap.
 */
const char *
__asan_default_options(void)
{
	return "detect_leaks=0:abort_on_error=1:handle_abort=1:print_legend=0:"
		   "malloc_context_size=8:quarantine_size_mb=16";
}

const char *
__ubsan_default_options(void)
{
	return "print_stacktrace=1";
}
/* NOLINTEND(bugprone-reserved-identifier) */
