/*
 * launcher.h
 *		Resuming work unaided after a restart or a promotion, when the library is preloaded.
 */
#ifndef BACKFILL_LAUNCHER_H
#define BACKFILL_LAUNCHER_H

extern void launcher_register(void);

#endif
