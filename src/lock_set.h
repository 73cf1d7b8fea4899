/*
 * lock_set.h
 *		Taking several locks that users' transactions take in any order.
 */
#ifndef BACKFILL_LOCK_SET_H
#define BACKFILL_LOCK_SET_H

#include "storage/lockdefs.h"
#include "utils/array.h"

/*
 * Lock the relations in an oid[], and the extension too if asked. No order could rule out a
 * deadlock among them. Never waiting for one lock while holding another does.
 */
extern void lock_set_acquire(ArrayType *relids, bool with_extension, LOCKMODE mode);

#endif
