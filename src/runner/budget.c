/*
 * budget.c
 *		Spacing out a task that is repeated, so that it takes a set share of a core.
 *
 * Elapsed time would not do: it includes waiting for locks, and for a core on a busy machine.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "datatype/timestamp.h"

#include "runner/budget.h"

int64
budget_cpu_time(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * USECS_PER_SEC +
		   usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
}

int64
budget_cost(int64 start, int64 *last_cost)
{
	int64 before = *last_cost;

	*last_cost = budget_cpu_time() - start;
	return Min(before, *last_cost);
}
