/*
 * gentle.c
 *		How fast a gentle backfill may go, given what other connections are doing.
 *
 * The load (load.c) gives an allowance of workers, which the gentle backfills of the cluster share
 * equally. A share of 2.5 is two workers, and one of 0.25 is one worker that rests three times as
 * long as it works. No backfill waits for another's run, so a long run stops nobody else.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "runner/gentle.h"
#include "runner/load.h"
#include "runner/process.h"
#include "runner/registry.h"

/* Up to this load the server is idle, since few are without some monitoring. */
#define IDLE_LOAD 0.02

/* The allowance is the first, plus the second divided by the load beyond IDLE_LOAD. */
#define LEAST_ALLOWANCE 0.1
#define ALLOWANCE_SCALE 0.015

#define LONGEST_REST (60 * SECOND)

static int
count_backfills(void)
{
	const Registry *registry = registry_lock();
	int count = 0;

	for (int i = 0; i < registry->service_count; i++)
		count += registry->services[i].gentle_backfills;
	registry_unlock();
	return count;
}

/* Until the load is known there is one worker, or each backfill would begin with a burst. */
Pace
gentle_pace(void)
{
	Load load = load_read();
	int most = load.is_measured ? max_worker_processes : 1;
	int backfills;
	double share;

	if (load.working <= IDLE_LOAD)
		return (Pace){.workers = most};
	backfills = count_backfills();
	share = (LEAST_ALLOWANCE + ALLOWANCE_SCALE / (load.working - IDLE_LOAD)) / Max(backfills, 1);
	return (Pace){.workers = (int) fmax(fmin(share, most), 1),
				  .rest_factor = fmax(1 / share - 1, 0),
				  .is_for_load = true};
}

TimestampTz
gentle_rest_end(Pace pace, Stint stint)
{
	return stint.ended_at + (int64) fmin((double) stint.length * pace.rest_factor, LONGEST_REST);
}

void
gentle_note_backfills(int count)
{
	registry_service(registry_lock(), MyDatabaseId, false)->gentle_backfills = count;
	registry_unlock();
}

void
gentle_nap(int64 duration, Pace pace)
{
	TimestampTz end = GetCurrentTimestamp() + duration;
	int events;

	do
	{
		TimestampTz next_sample = load_sample();

		events =
			WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					  TimestampDifferenceMilliseconds(GetCurrentTimestamp(), Min(next_sample, end)),
					  PG_WAIT_EXTENSION);
	} while (!(events & WL_LATCH_SET) && GetCurrentTimestamp() < end &&
			 gentle_pace().workers <= pace.workers);
	ResetLatch(MyLatch);
	process_check_signals();
}
