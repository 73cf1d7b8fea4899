/*
 * gentle.h
 *		How fast a gentle backfill may go, given what other connections are doing.
 */
#ifndef BACKFILL_GENTLE_H
#define BACKFILL_GENTLE_H

#include "datatype/timestamp.h"

/* The same for every gentle backfill of the cluster. */
typedef struct Pace
{
	int workers;        /* that may start runs; at least 1 */
	double rest_factor; /* how many times as long as it has worked each then rests */
	bool is_for_load;   /* false if the server is idle, or has yet to be measured */
} Pace;

/* Work that has not been followed by its rest. */
typedef struct Stint
{
	int64 length; /* in microseconds */
	TimestampTz ended_at;
} Stint;

extern Pace gentle_pace(void);

/* When the rest after it ends, if the pace stays the same. */
extern TimestampTz gentle_rest_end(Pace pace, Stint stint);

/* For schedulers: say how many gentle backfills of this database have runs to do now. */
extern void gentle_note_backfills(int count);

/*
 * For schedulers: like process_nap, but it measures the load meanwhile. It also returns once the
 * pace allows more workers than "pace" does.
 */
extern void gentle_nap(int64 duration, Pace pace);

#endif
