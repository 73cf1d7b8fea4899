/*
 * load.h
 *		How many other connections are working, for the sake of gentle backfills.
 */
#ifndef BACKFILL_LOAD_H
#define BACKFILL_LOAD_H

#include "datatype/timestamp.h"

typedef struct Load
{
	double working;   /* connections in the whole cluster, on average over the last second */
	bool is_measured; /* there are enough samples to rely on a low figure */
} Load;

extern Load load_read(void);

/* For schedulers, between transactions. Takes a sample if one is due, and says when the next is. */
extern TimestampTz load_sample(void);

/* This connection is looking at a backfill's status, which is no reason to slow that down. */
extern void load_excuse_reader(void);

/* For workers: whether this one counts. It does not until it says so. */
extern void load_count_worker(bool counts);

#endif
