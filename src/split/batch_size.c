/*
 * batch_size.c
 *		How many keys the next batch should have, going by how long earlier ones took.
 *
 * Time is taken to be in proportion to rows. That fails for SQL with a large fixed cost, such as a
 * join that reads all of another table: batches would shrink to one key and never get quicker. So
 * where shrinking has not helped, batches aim at twice the fixed cost instead.
 */
#include "postgres.h"

#include "split/batch_size.h"

#define MOST_GROWTH 8

/* How much larger than the last batch alone suggests the next may be, for that of earlier ones. */
#define MOST_SMOOTHING 1.25

/* The cost is fixed if a quarter of the rows still take most of the time. */
#define FEWER_ROWS 0.25
#define MOST_OF_THE_TIME 0.6

/* The cause may have been a busy server, so after so many batches it is looked for afresh. */
#define FIXED_COST_LASTS 30

void
batch_pace_note(BatchPace *pace, BatchMeasure batch, double aim)
{
	batch = (BatchMeasure){Max(batch.rows, 1), Max(batch.duration, 1)};
	pace->last = batch;
	pace->recent = (BatchMeasure){pace->recent.rows / 2 + batch.rows,
								  pace->recent.duration / 2 + batch.duration};

	if (pace->fixed_cost > 0)
	{
		if (--pace->fixed_cost_lasts == 0 || batch.duration < pace->fixed_cost / 2)
			pace->fixed_cost = 0;
		pace->recent = batch;
		pace->too_big = (BatchMeasure){0};
	}
	else if (batch.duration <= aim)
		pace->too_big = (BatchMeasure){0};
	else if (pace->too_big.rows == 0 || batch.duration < MOST_OF_THE_TIME * pace->too_big.duration)
		pace->too_big = batch;
	else if (batch.rows <= FEWER_ROWS * pace->too_big.rows)
	{
		pace->fixed_cost = Min(batch.duration, pace->too_big.duration);
		pace->fixed_cost_lasts = FIXED_COST_LASTS;
	}
}

int64
batch_pace_size(const BatchPace *pace, double aim, double longest)
{
	double size;

	if (pace->last.rows == 0)
		return 0;
	aim = Min(Max(aim, 2 * pace->fixed_cost), longest);
	size = aim * Min(pace->recent.rows / pace->recent.duration,
					 MOST_SMOOTHING * pace->last.rows / pace->last.duration);
	size = Min(size, MOST_GROWTH * pace->last.rows);
	return (int64) Max(Min(size, PG_INT32_MAX), 1);
}
