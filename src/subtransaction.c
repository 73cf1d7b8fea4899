/*
 * subtransaction.c
 *		Calling a function in a subtransaction, so that its error, writes or locks can be dropped.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "subtransaction.h"

ErrorData *
subtransaction_try(SubtransactionWork work, void *arg, SubtransactionEnd end)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	int level PG_USED_FOR_ASSERTS_ONLY = GetCurrentTransactionNestLevel();
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(arg);
		if (end == SUBTRANSACTION_KEEP)
			ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	if (error != NULL || end == SUBTRANSACTION_ROLL_BACK)
		RollbackAndReleaseCurrentSubTransaction();
	Assert(GetCurrentTransactionNestLevel() == level);
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

bool
subtransaction_error_is_passing(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
		   category == ERRCODE_INSUFFICIENT_RESOURCES ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

ErrorData *
subtransaction_probe(SubtransactionWork work, void *arg, SubtransactionEnd end)
{
	ErrorData *error = subtransaction_try(work, arg, end);

	if (error != NULL && subtransaction_error_is_passing(error))
		ReThrowError(error);
	return error;
}

void
subtransaction_rehearse(SubtransactionWork work, void *arg)
{
	ErrorData *error = subtransaction_try(work, arg, SUBTRANSACTION_ROLL_BACK);

	if (error != NULL)
		ReThrowError(error);
}
