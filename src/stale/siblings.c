/*
 * siblings.c
 *		Assets that are repeatable alone, but not beside another asset of their pipeline.
 *
 * Healing redoes one asset without the others, so it must find its input as a whole run would.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "reach/changes.h"
#include "reach/limits.h"
#include "stale/repeatable.h"
#include "statement/target.h"
#include "store/rows.h"

static bool
adds_to(const Reach *reach, const char *table)
{
	ListCell *cell;

	foreach (cell, reach->accesses)
	{
		if (((Access *) lfirst(cell))->kind == ACCESS_ADD &&
			strcmp(((Access *) lfirst(cell))->table, table) == 0)
			return true;
	}
	return false;
}

/* REFRESH empties a materialized view too, but fills it with the same rows for every interval. */
static bool
is_materialized_view(const char *table)
{
	RangeVar *name = makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(table)));

	return get_rel_relkind(table_find(name)) == RELKIND_MATVIEW;
}

const char *
sibling_why_unrepeatable(Reach *own, const Sibling *other, const Slice *run)
{
	/* A redo runs the asset that fills a staging table too, if it may. */
	const List *emptied = other->is_repeatable ? NIL : reach_tables_emptied(other->reach);
	ListCell *mine;
	ListCell *theirs;

	foreach (mine, own->accesses)
	{
		Access *a = lfirst(mine);

		if (a->kind == ACCESS_READ && texts_contain(emptied, a->table) &&
			!is_materialized_view(a->table))
			return psprintf("it reads table %s, which asset \"%s\" empties whatever its interval",
							a->table, other->name);
		foreach (theirs, other->is_later ? other->reach->accesses : NIL)
		{
			Access *b = lfirst(theirs);

			if (strcmp(a->table, b->table) != 0)
				continue;
			if (a->kind == ACCESS_READ && b->kind == ACCESS_CHANGE &&
				!adds_to(other->reach, b->table) && accesses_meet(a, run, b, run))
				return psprintf("it reads rows of table %s that asset \"%s\" then deletes",
								a->table, other->name);
			if (a->kind == ACCESS_CHANGE && b->kind != ACCESS_READ && !other->is_repeatable &&
				accesses_meet(a, run, b, run))
				return psprintf("it would undo what asset \"%s\", which is not repeatable, then "
								"writes to table %s",
								other->name, a->table);
		}
	}
	return NULL;
}
