/*
 * transaction_modes.h
 *		The commands that are about the transaction which a script runs in.
 */
#ifndef BACKFILL_TRANSACTION_MODES_H
#define BACKFILL_TRANSACTION_MODES_H

#include "statement/parse.h"

/* False for SET, LOCK and the others that the server runs without one. */
extern bool statement_needs_snapshot(const Statement *statement);

/*
 * What a command sets of transaction_isolation, transaction_read_only and transaction_deferrable,
 * however it is spelled, as a list of DefElem. The argument is an A_Const, or NULL for the default.
 */
extern List *transaction_modes_set_by(const Node *command);

/*
 * A subtransaction can neither choose its isolation level nor be deferrable. Returns the command
 * without those two modes, or NULL if nothing is left of it.
 */
extern Node *command_for_subtransaction(Node *command);

/* Call the work, in which setting transaction_timeout has no effect. */
extern void ignoring_transaction_timeout(void (*work)(void *), void *arg);

#endif
