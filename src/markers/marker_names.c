/*
 * marker_names.c
 *		The names that markers may have: built-in ones, fields, and those that params define.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/numeric.h"
#include "utils/varlena.h"

#include "markers/airflow.h"
#include "markers/builtins.h"
#include "markers/fields.h"
#include "markers/foreign_syntax.h"
#include "markers/marker_names.h"

int
marker_name_length(const char *text)
{
	int length = 0;

	for (;; length++)
	{
		unsigned char c = pg_ascii_tolower(text[length]);

		if (!((c >= 'a' && c <= 'z') || c == '_' || IS_HIGHBIT_SET(c) ||
			  (length > 0 && c >= '0' && c <= '9')))
			return length;
	}
}

static bool
skip_prefix(const char **text, const char *prefix)
{
	if (pg_strncasecmp(*text, prefix, strlen(prefix)) != 0)
		return false;
	*text += strlen(prefix);
	return true;
}

bool
reference_parse(const char *text, Reference *reference)
{
	const char *next = text;
	int length;

	if (!skip_prefix(&next, "{{"))
		return false;
	next += strspn(next, REFERENCE_SPACE);

	/* Databricks' job parameters and Bruin's variables are our params. */
	reference->builtin_only = skip_prefix(&next, "backfill.");
	reference->namespaced = reference->builtin_only || skip_prefix(&next, "job.parameters.") ||
							skip_prefix(&next, "var.");
	length = marker_name_length(next);
	if (length == 0)
		return false;
	reference->name = downcase_truncate_identifier(next, length, false);
	next += length;
	next += strspn(next, REFERENCE_SPACE);
	reference->closed = skip_prefix(&next, "}}");
	reference->length = (int) (next - text);
	return true;
}

bool
reference_is_whole(const char *string, Reference *reference)
{
	return reference_parse(string, reference) && reference->closed &&
		   string[reference->length] == '\0';
}

/*
 * Left as text, an expression such as {{ ds | nodash }} or {{job.id}} would silently match
 * nothing. But 'Dear {{name}}' and the array '{{day,night},{a,b}}' are ordinary strings.
 */
static bool
is_meant_as_reference(const MarkerNames *names, const char *text, const Reference *reference)
{
	char next = text[reference->length];

	if (reference->namespaced)
		return true;
	if (marker_names_find(names, reference->name, false) != NULL)
		return reference->closed || (next != '\0' && strchr("|.([+-~", next) != NULL);
	if (reference->closed)
		return false;
	return next == '|' || (next == '.' && (strcmp(reference->name, "job") == 0 ||
										   strcmp(reference->name, "macros") == 0));
}

const char *
reference_find_within(const MarkerNames *names, const char *string)
{
	for (const char *at = strstr(string, "{{"); at != NULL; at = strstr(at + 1, "{{"))
	{
		Reference reference;

		CHECK_FOR_INTERRUPTS();
		if (reference_parse(at, &reference) && is_meant_as_reference(names, at, &reference))
			return pnstrdup(at, reference.closed || strstr(at, "}}") == NULL
									? reference.length
									: strstr(at, "}}") + 2 - at);
	}
	return NULL;
}

static int
compare_names(const void *a, const void *b)
{
	return strcmp(((const Marker *) a)->name, ((const Marker *) b)->name);
}

const Marker *
marker_names_find(const MarkerNames *names, const char *name, bool builtin_only)
{
	Marker key = {.name = name};
	const Marker *found = NULL;

	if (!builtin_only)
		found = bsearch(&key, names->markers, names->own_count, sizeof(Marker), compare_names);
	for (int i = names->own_count; found == NULL && i < names->count; i++)
	{
		if (strcmp(names->markers[i].name, name) == 0)
			found = &names->markers[i];
	}
	return found;
}

const Marker *
marker_names_resolve(const MarkerNames *names, const Reference *reference)
{
	const Marker *marker = marker_names_find(names, reference->name, reference->builtin_only);
	const char *alias = reference->namespaced ? NULL : airflow_alias(reference->name);

	return marker == NULL && alias != NULL ? marker_names_find(names, alias, true) : marker;
}

/* A slip of a letter or two, or the first part of the name, as "start" is of "start_date". */
static bool
resembles(const char *name, const char *known, int distance)
{
	int length = (int) strlen(name);

	return distance <= Min(Max(length, 4), 2 * (int) strlen(known)) ||
		   (length >= 3 && strncmp(known, name, length) == 0);
}

int
errmsg_unknown_marker(const MarkerNames *names, const char *name, MarkerScope scope)
{
	const char *nearest = NULL;
	int least = PG_INT32_MAX;
	bool has_keys = marker_names_find(names, "in_batch", false) != NULL;
	bool has_values = false;

	for (int i = 0; i < names->own_count; i++)
		has_values |= names->markers[i].field == FIELD_VALUE && scope == MARKER_SCOPE_RUN;
	for (int i = 0; i < names->count; i++)
	{
		const char *known = names->markers[i].name;
		int distance =
			varstr_levenshtein(name, (int) strlen(name), known, (int) strlen(known), 2, 2, 3, true);

		if (distance < least && resembles(name, known, distance) &&
			builtin_scope(names->markers[i].builtin) <= scope &&
			!((has_keys || has_values) && marker_is_time(&names->markers[i])))
		{
			least = distance;
			nearest = known;
		}
	}
	nearest = airflow_nearest(name) != NULL ? airflow_nearest(name) : nearest;
	errcode(ERRCODE_UNDEFINED_PARAMETER);
	if (odd_space_find(name, (int) strlen(name)) != NULL)
		return errmsg_odd_space(odd_space_find(name, (int) strlen(name)));
	if (strcmp(name, "in_batch") == 0)
		errhint(
			"It is for the SQL of a backfill that goes over a table, as with over => 'orders'.");
	else if (strcmp(name, "key_start") == 0 || strcmp(name, "key_end") == 0)
		errhint("It needs over, and a key of one column. For a key of several, write :in_batch.");
	else if (nearest != NULL)
		errhint("Perhaps you meant \":%s\". Further markers can be defined in params.", nearest);
	else if (has_keys)
		errhint("A batch has :in_batch, or :key_start and :key_end. Further markers can be defined "
				"in params.");
	else if (has_values)
		errhint("Give the query of for_each a column of that name, or define it in params.");
	else
		errhint("Give it a value in params, as in params => '{\"%s\": 7}'.", name);
	return errmsg("unknown marker \":%s\"", name);
}

static MarkerNames *
builtin_names(int own_count, int hidden_count)
{
	MarkerNames *names = palloc(sizeof(MarkerNames));

	names->own_count = own_count;
	names->hidden_count = hidden_count;
	names->count = own_count + BUILTIN_NONE;
	names->markers = palloc0((names->count + hidden_count) * sizeof(Marker));
	for (int i = 0; i < BUILTIN_NONE; i++)
		names->markers[own_count + i] =
			(Marker){.name = builtin_name(i), .builtin = i, .type = builtin_type(i)};
	return names;
}

static const char *
param_name(const JsonbValue *key)
{
	char *name = pnstrdup(key->val.string.val, key->val.string.len);
	int length = key->val.string.len;

	if (length == 0 || length >= NAMEDATALEN || marker_name_length(name) != length)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("params key \"%s\" cannot be the name of a marker", name),
						errdetail("A name has up to %d bytes of letters, digits and underscores, "
								  "and does not start with a digit.",
								  NAMEDATALEN - 1)));
	return downcase_identifier(name, length, false, false);
}

/* A reference in params always means a built-in value, so that there can be no cycle. */
static void
define_string(Marker *marker, const MarkerNames *builtins, const char *string)
{
	Reference reference;
	const char *within;

	marker->text = string;
	if (reference_is_whole(string, &reference))
	{
		const Marker *target = marker_names_resolve(builtins, &reference);

		if (target == NULL)
			ereport(ERROR, (errmsg_unknown_marker(builtins, reference.name, MARKER_SCOPE_RUN),
							errdetail("The params value \"%s\" refers to it, and may refer only "
									  "to a built-in marker.",
									  marker->name)));
		marker->builtin = target->builtin;
		return;
	}
	within = reference_find_within(builtins, string);
	if (within != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("params value \"%s\" has the template %s, which is not supported",
							   marker->name, within),
						errhint("A value may be one reference and nothing else. Build longer "
								"strings and expressions in the SQL.")));
}

/* A number gets the type that it would have as a literal. */
static void
define_number(Marker *marker, Numeric number)
{
	char *end;
	int64 integer;

	marker->text = DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(number)));
	errno = 0;
	integer = strtoi64(marker->text, &end, 10);
	if (errno != 0 || *end != '\0')
	{
		marker->type = NUMERICOID;
		marker->value = NumericGetDatum(DatumGetNumericCopy(NumericGetDatum(number)));
	}
	else if (integer < PG_INT32_MIN || integer > PG_INT32_MAX)
	{
		marker->type = INT8OID;
		marker->value = Int64GetDatum(integer);
	}
	else
	{
		marker->type = INT4OID;
		marker->value = Int32GetDatum((int32) integer);
	}
}

static void
define_value(Marker *marker, const MarkerNames *builtins, JsonbValue *value)
{
	switch (value->type)
	{
		case jbvNull:
			break;
		case jbvString:
			define_string(marker, builtins, pnstrdup(value->val.string.val, value->val.string.len));
			break;
		case jbvNumeric:
			define_number(marker, value->val.numeric);
			break;
		case jbvBool:
			marker->type = BOOLOID;
			marker->value = BoolGetDatum(value->val.boolean);
			marker->text = value->val.boolean ? "true" : "false";
			break;
		default:
			marker->type = JSONBOID;
			marker->value = JsonbPGetDatum(JsonbValueToJsonb(value));
			marker->text = DatumGetCString(DirectFunctionCall1(jsonb_out, marker->value));
			break;
	}
}

static void
define_params(MarkerNames *names, Jsonb *params)
{
	const MarkerNames *builtins = builtin_names(0, 0);
	JsonbIterator *iterator = JsonbIteratorInit(&params->root);
	JsonbValue item;

	JsonbIteratorNext(&iterator, &item, true);
	for (int i = 0; i < (int) JB_ROOT_COUNT(params); i++)
	{
		Marker *marker = &names->markers[i];

		CHECK_FOR_INTERRUPTS();
		JsonbIteratorNext(&iterator, &item, true);
		*marker = (Marker){.name = param_name(&item),
						   .builtin = BUILTIN_NONE,
						   .from_params = true,
						   .type = UNKNOWNOID};
		JsonbIteratorNext(&iterator, &item, true);
		define_value(marker, builtins, &item);
	}
}

static void
refuse_twice(const Marker *a, const Marker *b)
{
	if (a->from_params && b->from_params)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("params define \"%s\" twice", a->name),
						errdetail("The names of markers ignore letter case.")));
	if (a->from_params || b->from_params)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("params define \"%s\", which is already a marker of each run", a->name),
				 errhint("Give the key of params another name.")));
	ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("for_each has two columns named \"%s\"", a->name),
					errhint("Give one of them another name with AS.")));
}

MarkerNames *
marker_names_create(Jsonb *params, const Splitting *splitting)
{
	const List *named = fields_named(splitting);
	const List *hidden = fields_hidden(splitting);
	int params_count;
	MarkerNames *names;

	if (params != NULL && !JB_ROOT_IS_OBJECT(params))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("params must be a JSON object"),
				 errhint("For example, '{\"shop\": 7}' defines the marker :shop.")));

	params_count = params != NULL ? (int) JB_ROOT_COUNT(params) : 0;
	names = builtin_names(params_count + list_length(named), list_length(hidden));
	if (params != NULL)
		define_params(names, params);
	for (int i = 0; i < list_length(named); i++)
		names->markers[params_count + i] = *(const Marker *) list_nth(named, i);
	for (int i = 0; i < list_length(hidden); i++)
		names->markers[names->count + i] = *(const Marker *) list_nth(hidden, i);
	qsort(names->markers, names->own_count, sizeof(Marker), compare_names);
	for (int i = 1; i < names->own_count; i++)
	{
		if (compare_names(&names->markers[i - 1], &names->markers[i]) == 0)
			refuse_twice(&names->markers[i - 1], &names->markers[i]);
	}
	return names;
}
