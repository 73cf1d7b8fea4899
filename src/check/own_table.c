/*
 * own_table.c
 *		What SQL must not do to the table whose keys its batches go by.
 *
 * A row that is added, or that moves, may land in a batch that is still to come.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "check/own_table.h"
#include "statement/target.h"

static void
check_write(const Flow *flow, const Splitting *splitting, const RowWrite *write)
{
	const Statement *statement = flow->statement;
	ListCell *cell;

	if (write->inserts)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the SQL inserts into %s, the table that it goes over", splitting->table),
				errdetail("Later batches would take up the new rows too."),
				errhint("Go over the table that the rows come from, or over a copy of it."),
				statement_errposition(statement, statement->range.first));
	foreach (cell, splitting->columns)
	{
		const char *name = ((const SplitColumn *) lfirst(cell))->name;

		if (list_member_int(write->changed, get_attnum(write->relid, name)))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("the SQL updates \"%s\", which is in the key that it goes by", name),
					errdetail("A row could move to a later batch and be updated twice."),
					errhint("Go by other columns, with key_columns."),
					statement_errposition(statement, statement->range.first));
	}
}

void
own_table_check(const Flow *flow)
{
	const Splitting *splitting = markers_splitting(flow->statement->text->set);
	ListCell *cell;

	foreach (cell, splitting->table != NULL ? flow->writes : NIL)
	{
		const RowWrite *write = lfirst(cell);

		if (tables_share_rows(write->relid, table_of_splitting(splitting)))
			check_write(flow, splitting, write);
	}
}
