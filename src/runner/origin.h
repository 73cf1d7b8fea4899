/*
 * origin.h
 *		Telling this library's processes from those of another version.
 */
#ifndef BACKFILL_ORIGIN_H
#define BACKFILL_ORIGIN_H

#include "postmaster/bgworker.h"

/* Note in the second half of bgw_extra that this version asks for the process. */
extern void origin_stamp(BackgroundWorker *process);

/* When the library is loaded: exit, if this is a worker that another version has asked for. */
extern void origin_check(void);

/* Whether that is a scheduler or a worker that uses this version's shared memory. */
extern bool origin_is_ours(int pid);

#endif
