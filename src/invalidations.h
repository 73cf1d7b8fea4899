/*
 * invalidations.h
 *		Counting this process's cache invalidations, to tell cheaply that no catalog has changed.
 */
#ifndef BACKFILL_INVALIDATIONS_H
#define BACKFILL_INVALIDATIONS_H

/* Each count only rises, and is never 0. */
typedef struct Invalidations
{
	uint64 relations;
	uint64 functions;
	uint64 privileges; /* of schemas, and of roles and their memberships */
} Invalidations;

extern Invalidations invalidations_received(void);

#endif
