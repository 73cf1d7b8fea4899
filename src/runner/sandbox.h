/*
 * sandbox.h
 *		A worker's transactions of users' SQL, which leave nothing behind in the session.
 */
#ifndef BACKFILL_SANDBOX_H
#define BACKFILL_SANDBOX_H

#include "utils/jsonb.h"

#include "runner/slots.h"

/* Why users' SQL, or the commit of it, failed. */
typedef struct Failure
{
	ErrorData *error;
	Interruption interruption;
} Failure;

/* Once connected: make the session what the owner's own would be. */
extern void sandbox_start(const char *application_name);

/* Between transactions: make these the session's settings. */
extern void sandbox_configure(Jsonb *settings);

/* Start a transaction as the owner's own connection would: it has no snapshot yet. */
extern void sandbox_begin(Jsonb *settings, int64 timeout);

/* Run what is deferred to the commit. After this none of the user's code runs. */
extern void sandbox_seal(void);

/* After the transaction has ended. */
extern void sandbox_tidy(void);

/* In PG_CATCH: roll back and tidy. */
extern Failure sandbox_recover(MemoryContext context);

#endif
