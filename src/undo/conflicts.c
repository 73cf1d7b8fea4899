/*
 * conflicts.c
 *		Finding and locking the rows to undo, and dealing with those that have changed since.
 *
 * There are three kinds of conflict: a row is not as the run left it; a row to bring back has a
 * key that another has taken; or something refers to a key that is to go. Leaving one row alone can
 * cause the last two for others, so "skip" looks for those until nothing more turns up. The other
 * actions keep such a row in the list, and fail once every kind has been counted.
 *
 * Rows are compared by their bytes, since a type may have no equality, or one that ignores
 * differences. Messages name no values: roles that only monitor can read them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"

#include "store/identity.h"
#include "undo/conflicts.h"
#include "undo/foreign_keys.h"

#define SAME_BYTES " OPERATOR(pg_catalog.*=) "
#define ENOUGH_BOUNDS 6

/* Each round of "skip" reads all the rows, which are locked, and may find only one more. */
#define MOST_ROUNDS 100

/* The search of one change set. */
typedef struct Search
{
	const List *tables;
	const ConflictPolicy *policy;
	bool are_written;
	char *found;            /* the conflicts that fail the run, in words, or NULL */
	bool resists_overwrite; /* one of those does */
} Search;

/* One look at one table's rows. */
typedef struct Pass
{
	Reversals *reversals;
	Search *search;
	bool by_first_key;        /* the rows found are the ones meant, whatever else is in them */
	int64 conflicts;          /* that remain */
	bool misses_inserted;     /* one of them is about a row that the run inserted */
	bool has_keyless_deleted; /* a row that the run deleted has no key */
} Pass;

static bool
may_overwrite(const Pass *pass)
{
	return pass->by_first_key && pass->search->policy->action == ON_CONFLICT_OVERWRITE;
}

static bool
may_skip(const Search *search)
{
	return search->policy->action == ON_CONFLICT_SKIP && !search->are_written;
}

static char *
advice(const Search *search)
{
	const ConflictPolicy *policy = search->policy;
	bool could_overwrite = policy->action == ON_CONFLICT_FAIL && !search->resists_overwrite;

	if (search->are_written)
		return "A foreign key would change or lose rows that refer to them, whatever on_conflict "
			   "is. Put the rows back by hand.";
	return psprintf("backfill_undo(%lld%s, on_conflict => 'skip') leaves such rows as they are%s.",
					(long long) policy->backfill_id,
					policy->is_alone ? psprintf(", %lld", (long long) policy->run_id) : "",
					could_overwrite ? ", and 'overwrite' restores them anyway" : "");
}

static void
refuse(const ConflictPolicy *policy, const char *what, const char *hint)
{
	if (policy->broken_run != 0)
	{
		what = psprintf("%s; on_conflict does not apply until run %lld of this undo has succeeded",
						what, (long long) policy->broken_run);
		hint = "The rows may only be waiting for that run. Deal with it first.";
	}
	else if (policy->later_run != 0)
		hint =
			psprintf("Later runs of backfill %lld wrote the same table, the last being run %lld. "
					 "If they changed these rows, undo those runs first. If not: %s",
					 (long long) policy->backfill_id, (long long) policy->later_run, hint);
	ereport(ERROR, errcode(ERRCODE_UNDO_CONFLICT), errmsg("cannot undo %s", what),
			errdetail("backfill_changes(%lld, %lld) shows what the run did.",
					  (long long) policy->backfill_id, (long long) policy->run_id),
			errhint("%s", hint));
}

static void
refuse_found(const Search *search)
{
	if (search->found != NULL)
		refuse(search->policy, search->found, advice(search));
}

static char *
describe(const Pass *pass, const char *what)
{
	return psprintf("%lld %s of table %s: %s", (long long) pass->conflicts,
					pass->conflicts == 1 ? "row" : "rows", pass->reversals->table, what);
}

/* "what" continues "3 rows of table t". */
static void
settle(Pass *pass, Tuplestorestate *answer, Reviser revise, const char *what)
{
	Search *search = pass->search;

	reversals_revise(pass->reversals, answer, revise, pass);
	if (pass->conflicts == 0 || may_skip(search))
		return;
	search->found = search->found == NULL ? describe(pass, what)
										  : psprintf("%s; %s", search->found, describe(pass, what));
	search->resists_overwrite |= !pass->by_first_key;
}

static void
take_finding(Reversal *reversal, const Reversal *finding)
{
	reversal->relid = finding->relid;
	reversal->place = finding->place;
	reversal->present = finding->present;
}

/* Returns whether the row stays in the list. */
static bool
note_conflict(Pass *pass)
{
	pass->conflicts++;
	return !may_skip(pass->search);
}

/* The finding is NULL if the row is gone. Returns whether anything is left to do. */
static bool
overwrite(const Pass *pass, Reversal *reversal, const Reversal *finding)
{
	take_finding(reversal, finding != NULL ? finding : &(Reversal){0});
	if (reversal->present == NULL && reversal->former == NULL)
		return false;
	if (reversal->present == NULL || reversal->former == NULL ||
		reversals_compare(pass->reversals, reversal->present, reversal->former) != NULL)
		pass->reversals->overwritten++;
	return true;
}

/*
 * Locking needs the privilege to update. A role without it can only delete and insert, and its
 * DELETE then misses a row that has changed meanwhile, which is noticed.
 */
static const char *
lock_clause(const Reversals *reversals)
{
	Oid relid = reversals->changes->relid;

	return pg_class_aclcheck(relid, GetUserId(), ACL_UPDATE) == ACLCHECK_OK ||
				   pg_attribute_aclcheck_all(relid, GetUserId(), ACL_UPDATE, ACLMASK_ANY) ==
					   ACLCHECK_OK
			   ? " FOR UPDATE OF t"
			   : "";
}

/* A probe of the index for each row. COALESCE keeps t.* one value, whatever its columns are. */
static char *
query_by_key(const Reversals *reversals, const UniqueKey *key, const char *row, const char *filter)
{
	return psprintf("SELECT r.number, found.* FROM %s r,"
					" LATERAL (SELECT t.tableoid AS relid, t.ctid AS place, COALESCE(t.*)"
					" FROM %s%s t WHERE %s OFFSET 0%s) found WHERE %s ORDER BY 1",
					reversals->name, reversals->only, reversals->table,
					unique_key_condition(key, reversals->changes->type, "t.", row),
					lock_clause(reversals), filter);
}

/* Those that may spare the scan some of the table, and a few cheap ones that spare the sort. */
static Bitmapset *
columns_to_bound(const Reversals *reversals)
{
	TupleDesc type = reversals->changes->type;
	Bitmapset *columns = leading_columns_of(reversals->changes->relid);

	if (reversals->partition_column != InvalidAttrNumber)
		columns = bms_add_member(columns, reversals->partition_column);
	for (int i = 0; i < type->natts && bms_num_members(columns) < ENOUGH_BOUNDS; i++)
	{
		if (TupleDescAttr(type, i)->attbyval && !TupleDescAttr(type, i)->attisdropped)
			columns = bms_add_member(columns, i + 1);
	}
	return columns;
}

/* A row's columns as one value that can be sorted by its bytes, perhaps with one more field. */
static char *
image_of(const Reversals *reversals, const char *prefix, const char *more)
{
	const char *columns = reversals_columns(reversals, prefix, false);

	return psprintf("ROW(%s%s%s)::pg_catalog.record", columns,
					columns[0] != '\0' && more[0] != '\0' ? ", " : "", more);
}

/* Add "nth" to a query with the column "whole": how many equal rows come before this one. */
static char *
numbered(const Reversals *reversals, const char *query)
{
	return psprintf("SELECT *, pg_catalog.row_number() OVER equal OPERATOR(pg_catalog.-)"
					" pg_catalog.rank() OVER equal AS nth FROM (%s) q"
					" WINDOW equal AS (ORDER BY %s USING OPERATOR(pg_catalog.*<))",
					query, image_of(reversals, "(q.whole).", ""));
}

/*
 * Equal rows are numbered on both sides, so that each stands for one row of the table. The join has
 * one condition, since with two the planner might go by either, and try all the pairs it leaves.
 */
static char *
query_by_image(const Reversals *reversals)
{
	Bitmapset *bounded = columns_to_bound(reversals);
	char *wanted = psprintf("SELECT r.number, r.present AS whole FROM %s r"
							" WHERE NOT r.keyed AND (r.removes OR r.updates)",
							reversals->name);
	StringInfoData found;

	initStringInfo(&found);
	appendStringInfo(&found,
					 "SELECT t.tableoid AS relid, t.ctid AS place, COALESCE(t.*) AS whole"
					 " FROM %s%s t WHERE EXISTS (SELECT FROM (%s) w WHERE %s" SAME_BYTES "%s)",
					 reversals->only, reversals->table, wanted,
					 image_of(reversals, "(w.whole).", ""), image_of(reversals, "t.", ""));
	for (int column = -1; (column = bms_next_member(bounded, column)) >= 0;)
		reversals_add_bounds(&found, reversals, (AttrNumber) column);
	appendStringInfoString(&found, lock_clause(reversals));
	return psprintf("SELECT w.number, f.relid, f.place, f.whole FROM (%s) w JOIN (%s) f"
					" ON %s" SAME_BYTES "%s ORDER BY 1",
					numbered(reversals, wanted), numbered(reversals, found.data),
					image_of(reversals, "(w.whole).", "w.nth"),
					image_of(reversals, "(f.whole).", "f.nth"));
}

static bool
revise_sought(Reversal *reversal, const Reversal *finding, void *arg)
{
	Pass *pass = arg;
	bool is_keyed = reversal_is_keyed(pass->reversals, reversal);
	bool is_intact;

	pass->has_keyless_deleted |= reversal->present == NULL && !is_keyed;
	if (reversal->present == NULL || is_keyed != pass->by_first_key)
		return true;
	is_intact = finding != NULL &&
				reversals_compare(pass->reversals, reversal->present, finding->present) == NULL;
	if (!is_intact && may_overwrite(pass))
		return overwrite(pass, reversal, finding);
	if (finding != NULL)
		take_finding(reversal, finding);
	pass->misses_inserted |= !is_intact && reversal->former == NULL;
	return is_intact || note_conflict(pass);
}

static void
find_rows(Reversals *reversals, Search *search)
{
	const char *what = "changed or deleted since";

	/*
	 * Demand SELECT even if there are no rows to find. Otherwise a role that may only update could
	 * learn from a successful undo that the value which it wrote was there already.
	 */
	tuplestore_end(reversals_ask(psprintf("SELECT * FROM %s WHERE false", reversals->table)));
	if (reversals->sought_by_key > 0)
		settle(&(Pass){reversals, search, true},
			   reversals_ask(query_by_key(reversals, linitial(reversals->keys), "(r.present).",
										  "r.keyed AND (r.removes OR r.updates)")),
			   revise_sought, what);
	if (reversals->sought_by_image > 0)
	{
		/* The planner takes the bounds to leave next to no rows, and would compare every pair. */
		int level = NewGUCNestLevel();
		Pass pass = {reversals, search};

		settings_pin("enable_nestloop", "off");
		settle(&pass, reversals_ask(query_by_image(reversals)), revise_sought, what);
		AtEOXact_GUC(false, level);

		/* The row that stays may have replaced any one of those to bring back. */
		if (pass.misses_inserted && pass.has_keyless_deleted)
			refuse(search->policy,
				   describe(&pass, "changed or deleted since, and without a unique key skipping "
								   "could double rows"),
				   "Add a unique index on plain columns, or set the rows back to what the run "
				   "left. Then call backfill_undo again.");
	}
}

static bool
revise_blocked(Reversal *reversal, const Reversal *finding, void *arg)
{
	if (finding == NULL)
		return true;
	if (!may_overwrite(arg) || reversal->present != NULL)
		return note_conflict(arg);
	return overwrite(arg, reversal, finding);
}

/* For an answer that lists only the rows that something is in the way of. Returns if it has any. */
static bool
settle_blocked(Pass pass, Tuplestorestate *answer, const char *what)
{
	if (tuplestore_tuple_count(answer) == 0)
	{
		tuplestore_end(answer);
		return false;
	}
	settle(&pass, answer, revise_blocked, what);
	return true;
}

static bool
brings_back(const Reversals *reversals, const UniqueKey *key)
{
	for (int i = 0; i < key->count; i++)
	{
		if (bms_is_member(key->columns[i], reversals->updated_columns))
			return true;
	}
	return reversals->adds > 0;
}

/* A row that the undo itself deletes or updates is in nobody's way. */
static bool
find_taken_keys(Reversals *reversals, Search *search)
{
	char *filter = psprintf("(r.adds OR r.updates) AND NOT EXISTS (SELECT FROM %s l"
							" WHERE l.relid" EQUALS "found.relid AND l.place" EQUALS "found.place)",
							reversals->name);
	bool is_revised = false;
	ListCell *cell;

	foreach (cell, reversals->keys)
	{
		if (brings_back(reversals, lfirst(cell)))
			is_revised |= settle_blocked(
				(Pass){reversals, search, foreach_current_index(cell) == 0},
				reversals_ask(query_by_key(reversals, lfirst(cell), "(r.former).", filter)),
				"another row has taken the unique key since");
	}
	return is_revised;
}

static bool
find_referred(Reversals *reversals, Search *search)
{
	List *keys = reversals->removes + reversals->updates > 0
					 ? foreign_keys_to(reversals->changes->relid)
					 : NIL;
	bool is_revised = false;
	ListCell *cell;

	foreach (cell, keys)
	{
		Tuplestorestate *answer =
			foreign_key_find(lfirst(cell), reversals, search->tables, search->are_written);

		if (answer != NULL)
			is_revised |= settle_blocked(
				(Pass){reversals, search}, answer,
				psprintf(
					reversals->replaces > 0
						? "referred to from table %s, and no UPDATE can put back an identity or"
						  " unique values that were traded"
						: "now referred to from table %s",
					foreign_key_source(lfirst(cell))));
	}
	return is_revised;
}

void
conflicts_resolve(const List *tables, const ConflictPolicy *policy)
{
	Search search = {tables, policy};
	bool is_revised = true;
	ListCell *cell;

	foreach (cell, tables)
		find_rows(lfirst(cell), &search);
	for (int round = 0; is_revised; round++)
	{
		if (round > MOST_ROUNDS)
			refuse(policy,
				   psprintf("a chain of more than %d rows, each held back by the one before",
							MOST_ROUNDS),
				   "on_conflict => 'fail' names the conflict at its start. Remove that one.");
		is_revised = false;
		foreach (cell, tables)
		{
			is_revised |= find_taken_keys(lfirst(cell), &search);
			is_revised |= find_referred(lfirst(cell), &search);
		}
		refuse_found(&search);
	}
}

/* A row that was put back may refer to a key that goes, as may a new one if there was no lock. */
void
conflicts_refuse_cascades(const List *tables, const ConflictPolicy *policy)
{
	Search search = {tables, policy, .are_written = true};
	ListCell *cell;

	foreach (cell, tables)
		find_referred(lfirst(cell), &search);
	refuse_found(&search);
}
