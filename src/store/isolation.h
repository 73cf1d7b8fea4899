/*
 * isolation.h
 *		Reading the latest committed rows inside a transaction that keeps one snapshot.
 */
#ifndef BACKFILL_ISOLATION_H
#define BACKFILL_ISOLATION_H

typedef struct Isolation Isolation;

/* Behave as READ COMMITTED until isolation_resume, which must follow an error too. */
extern Isolation *isolation_suspend(void);
extern void isolation_resume(const Isolation *isolation);

#endif
