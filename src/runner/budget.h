/*
 * budget.h
 *		Spacing out a task that is repeated, so that it takes a set share of a core.
 */
#ifndef BACKFILL_BUDGET_H
#define BACKFILL_BUDGET_H

/* The processor time that this process has used, in microseconds. */
extern int64 budget_cpu_time(void);

/*
 * What a task that began at the processor time "start" usually costs. One repetition that finds the
 * caches cold must not count, so this is the lesser of what it took now and the time before, which
 * "last_cost" remembers.
 */
extern int64 budget_cost(int64 start, int64 *last_cost);

#endif
