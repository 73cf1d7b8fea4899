/*
 * shape.c
 *		What is worked out once about a MERGE or a REPLACE, and kept until the catalogs change.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "statement/shape.h"

/* Could the range name a table so, without a schema? A word next to a dot cannot be that. */
static bool
range_has_name(const Tokens *tokens, TokenRange range, const char *name)
{
	for (int i = range.first; i < range.end; i++)
	{
		if (token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0 &&
			!token_is_symbol(tokens, i - 1, ".") && !token_is_symbol(tokens, i + 1, "."))
			return true;
	}
	return false;
}

bool
range_names_with_query(const Statement *statement, TokenRange range, const Query *source)
{
	ListCell *cell;

	if (range_is_empty(statement->with))
		return false;
	foreach (cell, source->cteList)
	{
		CHECK_FOR_INTERRUPTS();
		if (range_has_name(statement->text->tokens, range,
						   lfirst_node(CommonTableExpr, cell)->ctename))
			return true;
	}
	return false;
}

bool
range_has_long_name(const Statement *statement, TokenRange range)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = range.first; i < range.end; i++)
	{
		if (token_is_symbol(tokens, i, ".") && token_is_symbol(tokens, i + 2, "."))
			return true;
	}
	return false;
}

bool
with_is_repeatable(const Query *source)
{
	return !source->hasModifyingCTE && !contain_volatile_functions((Node *) source->cteList);
}

/* A range is written with >= and <=, but hstore, for one, sorts by operators of other names. */
static bool
has_usual_order(Oid type)
{
	const TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_CMP_PROC | TYPECACHE_LT_OPR);

	return OidIsValid(entry->cmp_proc) && OidIsValid(entry->lt_opr) &&
		   strcmp(get_opname(entry->lt_opr), "<") == 0;
}

void
key_set_column(Key *key, const Shape *shape, AttrNumber number)
{
	const Target *target = shape->target;
	const FormData_pg_attribute *column = TupleDescAttr(target->columns, number - 1);

	key->column = psprintf("%s.%s", target->name, quote_identifier(NameStr(column->attname)));

	/*
	 * Other keys tend to span their whole range in every interval. In a batch any of them may hold
	 * the key that the work goes by, whatever its name.
	 */
	key->ranged = (shape->is_by_key || key_type_is_time(column->atttypid) ||
				   bms_is_member(number, target->partition_key)) &&
				  has_usual_order(exprType((Node *) key->value));
}

/* The stored rows would hide a table of the same name. */
static const char *
unused_name(const Statement *statement)
{
	const char *name = "backfill_source";

	for (int n = 2; strcmp(name, statement->relation->relname) == 0 ||
					range_has_name(statement->text->tokens, statement->range, name);
		 n++)
	{
		CHECK_FOR_INTERRUPTS();
		name = psprintf("backfill_source_%d", n);
	}
	return name;
}

static Oid
lock_target(const Execution *execution)
{
	const Statement *statement = execution->statement;
	SqlText *sql = sql_text_create(statement->text);
	Oid relid = RangeVarGetRelid(statement->relation, RowExclusiveLock, true);
	const Query *query;

	if (OidIsValid(relid))
		return relid;

	/* The parser has the best message. */
	sql_add_range(sql, "DELETE FROM ", statement->target, "");
	query = analyze_once(sql, &execution->bindings);
	return linitial_node(RangeTblEntry, query->rtable)->relid;
}

static Shape *
build_shape(const Execution *execution, Oid relid, const CachedPlanSource *source,
			ShapeBuilder build)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill shape", ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	Shape *shape = palloc0(sizeof(Shape));
	const Query *query = copyObjectImpl(linitial(source->query_list));

	shape->context = context;
	shape->invalidations = invalidations_received();
	shape->user = GetUserId();
	shape->layout.name = unused_name(execution->statement);
	shape->layout.read = shape->layout.stored = CreateTupleDescCopy(source->resultDesc);
	shape->layout.has_no_effect =
		!query->hasModifyingCTE && !contain_volatile_functions((Node *) query);
	shape->target = target_describe(relid, execution->statement->relation->alias);
	shape->is_by_key = markers_splitting(execution->statement->text->set)->table != NULL;
	shape->may_skip = execution->skip_unchanged;
	build(shape, execution, query);
	shape->layout.by_function = shape->target->distributed;
	MemoryContextSwitchTo(previous);
	MemoryContextSetParent(context, execution->kept->prepared.context);
	return shape;
}

/*
 * Any invalidation counts, since a shape also depends on the target's partitions. Building one anew
 * costs little beside the DDL that caused it.
 */
static bool
catalogs_have_changed(const Shape *shape)
{
	Invalidations now = invalidations_received();

	return now.relations != shape->invalidations.relations ||
		   now.functions != shape->invalidations.functions ||
		   now.privileges != shape->invalidations.privileges;
}

const Shape *
shape_get(Execution *execution, const SqlText *source, ShapeBuilder build)
{
	KeptStatement *kept = execution->kept;
	Oid relid = lock_target(execution);
	Prepared *prepared = prepared_get(&kept->prepared, source, &execution->bindings);

	prepared_refresh(prepared, &execution->bindings);
	if (kept->shape != NULL &&
		(catalogs_have_changed(kept->shape) || kept->shape->user != GetUserId() ||
		 kept->shape->target->relid != relid ||
		 !equalTupleDescs(kept->shape->layout.read, prepared->source->resultDesc)))
	{
		MemoryContextDelete(kept->shape->context);
		kept->shape = NULL;
	}
	if (kept->shape == NULL)
		kept->shape = build_shape(execution, relid, prepared->source, build);
	if (execution->analyzed != NULL)
	{
		execution->analyzed->target = relid;
		execution->analyzed->source = analyze_once(source, &execution->bindings);
		execution->analyzed->filled_columns = kept->shape->filled_columns;
		execution->analyzed->match = kept->shape->match;
	}
	return kept->shape;
}
