/*
 * commands.h
 *		Refusing the commands that would fail in every run, because a run is one transaction.
 */
#ifndef BACKFILL_COMMANDS_H
#define BACKFILL_COMMANDS_H

#include "statement/parse.h"

/* What a script's statements so far have made of its transaction. It starts zeroed. */
typedef struct TransactionSoFar
{
	bool has_snapshot;
	const char *isolation; /* NULL unless a statement has set it */
} TransactionSoFar;

/* Call it for each statement in turn. */
extern void commands_check(TransactionSoFar *transaction, const Statement *statement);

#endif
