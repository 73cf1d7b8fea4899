/*
 * plan_choice.h
 *		Deciding, run by run, whether a query is planned afresh or keeps its plan.
 */
#ifndef BACKFILL_PLAN_CHOICE_H
#define BACKFILL_PLAN_CHOICE_H

#include "utils/plancache.h"

/* How many rows may be scanned, and not joined, to find the matches of so many. */
#define SCANNED_ROWS(rows) (1000 + 10 * (rows))

/* What one query's past runs have shown. It starts zeroed. Times are in seconds. */
typedef struct PlanHistory
{
	double planning;     /* what the last fresh plan took to make */
	double cost;         /* its estimated cost */
	bool could_keep;     /* it is of a shape that suits any interval */
	bool quick;          /* planning was a good part of the last run */
	double credit;       /* execution time until the choice is made again */
	int kept_generation; /* which plan is kept, or 0 */
} PlanHistory;

/* Should each stored row be looked up in the target, if it can be? */
typedef enum Probing
{
	PROBE_IF_CHEAPER,
	PROBE_BY_INDEX,
	PROBE_BY_ADDRESS
} Probing;

typedef struct PlanRequest
{
	ParamListInfo params;
	QueryEnvironment *environment;
	double joined_rows; /* how many stored source rows the query joins on keys, or -1 */
	Probing probing;
	bool is_serial;
} PlanRequest;

/* The plan belongs to CurrentResourceOwner. */
extern CachedPlan *plan_choose(CachedPlanSource *source, PlanHistory *history,
							   const PlanRequest *request);
extern void plan_note_execution(PlanHistory *history, double seconds);

/* Does the plan read and return about as much as a join with so many rows would, at most? */
extern bool plan_is_in_proportion(const CachedPlan *plan, double rows);

/* A steady clock, in seconds. */
extern double plan_clock(void);

#endif
