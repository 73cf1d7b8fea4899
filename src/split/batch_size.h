/*
 * batch_size.h
 *		How many keys the next batch should have, going by how long earlier ones took.
 */
#ifndef BACKFILL_BATCH_SIZE_H
#define BACKFILL_BATCH_SIZE_H

/* Before anything is known. */
#define FIRST_BATCH_SIZE 100

/* Durations are in microseconds. */
typedef struct BatchMeasure
{
	double rows;
	double duration;
} BatchMeasure;

/* It starts zeroed. */
typedef struct BatchPace
{
	BatchMeasure last;
	BatchMeasure recent;  /* a sum in which each batch counts half as much as the next */
	BatchMeasure too_big; /* the first of the latest batches, if they all took too long */
	double fixed_cost;    /* what a batch seems to take however small it is, or 0 */
	int fixed_cost_lasts; /* for so many more batches */
} BatchPace;

/* A batch has taken so long, or was stopped after so long, where it should have taken "aim". */
extern void batch_pace_note(BatchPace *pace, BatchMeasure batch, double aim);

/* A size that should take "aim", and not more than "longest". 0 if nothing has been noted. */
extern int64 batch_pace_size(const BatchPace *pace, double aim, double longest);

#endif
