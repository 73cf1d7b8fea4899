/*
 * watchdog.h
 *		Stopping users' SQL when its claim is revoked, its time is up or it must yield.
 */
#ifndef BACKFILL_WATCHDOG_H
#define BACKFILL_WATCHDOG_H

#include "runner/slots.h"

extern void watchdog_start(void);

/* "timeout" is in microseconds, and 0 for none. */
extern void watchdog_arm(int64 timeout);

/* Returns why it has interrupted since it was armed, if it has. May be called twice. */
extern Interruption watchdog_disarm(void);

#endif
