/*
 * later_runs.h
 *		A sample of the runs that follow one run, to try a script's limits on.
 */
#ifndef BACKFILL_LATER_RUNS_H
#define BACKFILL_LATER_RUNS_H

#include "reach/limits.h"

/* A list of Slice *, which begins with the run itself. */
extern List *imagine_runs(const Slice *run);

/* One so much later that only a date with its year tells the two apart. */
extern Slice imagine_far_run(const Slice *run);

/* May a run after "run" write rows that this one reads? */
extern bool access_meets_later_runs(Access *read, const Slice *run, Access *write);

#endif
