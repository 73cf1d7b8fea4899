/*
 * late_locks.h
 *		Which statements may lock a table while they execute, and read it with their own snapshot.
 */
#ifndef BACKFILL_LATE_LOCKS_H
#define BACKFILL_LATE_LOCKS_H

#include "nodes/pg_list.h"

/* Given a list of analysed and rewritten Query, at READ COMMITTED. */
extern bool queries_may_lock_late(List *queries);

#endif
