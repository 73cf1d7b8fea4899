/*
 * foreign_references.c
 *		Strings that name a marker in the template syntax of another tool.
 *
 * SQL that is copied from Airflow, dbt or a shell script has filters such as shop = '${shop}'.
 * Taken as text, that matches no row, and a REPLACE then empties every interval without an error.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/scansup.h"

#include "markers/foreign_references.h"

/* Jinja's {{- and -}} trim white space. */
#define PADDING " \t\r\n-"

/* Within a longer string, a close is looked for only so far from its open. */
#define MAX_REFERENCE_LENGTH 200

typedef struct Syntax
{
	const char *open;
	const char *close;
	bool is_certain; /* '{a}' is also an array, '$date' and '@type' JSON keys, and '<a>' a tag */
} Syntax;

/* The first that fits applies. */
static const Syntax syntaxes[] = {{"${{", "}}", true}, {"{{", "}}", true}, {"${", "}", true},
								  {"#{", "}", true},   {"@{", "}", true},  {"%{", "}", true},
								  {"$(", ")", true},   {"%(", ")s", true}, {"<%=", "%>", true},
								  {"<%", "%>", true},  {"[[", "]]", true}, {"<<", ">>", true},
								  {"{", "}", false},   {"<", ">", false},  {"$", "", false},
								  {"@", "", false},    {"&", "", false},   {":", "", false}};

/* What stands between the delimiters: a.b.name, a:name, a['name'] or a("name"). */
typedef struct Path
{
	const char *space; /* the name before the last, or NULL */
	const char *name;
	const char *rest; /* a filter or a default, say; otherwise empty */
} Path;

static const Syntax *
find_syntax(const char *string)
{
	size_t length = strlen(string);

	for (const Syntax *syntax = syntaxes; syntax < syntaxes + lengthof(syntaxes); syntax++)
	{
		if (length > strlen(syntax->open) + strlen(syntax->close) &&
			strncmp(string, syntax->open, strlen(syntax->open)) == 0 &&
			strcmp(string + length - strlen(syntax->close), syntax->close) == 0)
			return syntax;
	}
	return NULL;
}

/* If a name starts so many bytes into the rest of the path, it becomes the path's last. */
static bool
take_name(Path *path, size_t offset)
{
	int length = marker_name_length(path->rest + offset);

	if (length == 0)
		return false;
	path->space = path->name;
	path->name = downcase_truncate_identifier(path->rest + offset, length, false);
	path->rest += offset + length;
	return true;
}

static bool
is_one_of(char c, const char *characters)
{
	return c != '\0' && strchr(characters, c) != NULL;
}

static Path
read_path(const char *text)
{
	Path path = {.rest = text + strspn(text, PADDING)};

	/* Go's templates begin with a dot. */
	if (!take_name(&path, path.rest[0] == '.' ? 1 : 0))
		return path;
	while (is_one_of(path.rest[0], ".:") && take_name(&path, 1))
		;
	if (is_one_of(path.rest[0], "([") && is_one_of(path.rest[1], "'\"") && take_name(&path, 2))
		path.rest += strspn(path.rest, "'\")]");
	path.rest += strspn(path.rest, PADDING);
	return path;
}

/* {{ vars.date }} is the built-in marker, but {{ order.date }} may be part of a letter. */
static bool
holds_parameters(const char *space)
{
	static const char *const spaces[] = {"param",   "params",    "parameters", "var",
										 "vars",    "variables", "conf",       "hiveconf",
										 "hivevar", "env",       "args",       "inputs"};

	for (int i = 0; i < (int) lengthof(spaces); i++)
	{
		if (strcmp(space, spaces[i]) == 0)
			return true;
	}
	return false;
}

ForeignReference
foreign_reference_read(const MarkerNames *names, const char *string)
{
	const Syntax *syntax = find_syntax(string);
	const Marker *marker;
	Path path;

	if (syntax == NULL)
		return (ForeignReference){0};
	string += strlen(syntax->open);
	path = read_path(pnstrdup(string, strlen(string) - strlen(syntax->close)));

	/* '{{day,night}}' is an array, and '@shop is closed' a sentence. */
	if (path.name == NULL || (path.space == NULL && path.rest[0] == ',') ||
		(!syntax->is_certain && path.rest[0] != '\0'))
		return (ForeignReference){0};
	marker = marker_names_find(names, path.name, false);
	if (marker == NULL && syntax->is_certain && path.space != NULL && holds_parameters(path.space))
		return (ForeignReference){.missing = path.name};
	return (ForeignReference){
		marker, marker != NULL && syntax->is_certain && path.rest[0] == '\0' &&
					(marker->from_params || path.space == NULL || holds_parameters(path.space))};
}

const char *
foreign_reference_params_key(const char *text)
{
	const Syntax *syntax = find_syntax(text);
	Path path;

	if (syntax == NULL || strcmp(syntax->open, "{{") != 0)
		return NULL;
	path = read_path(pnstrdup(text + 2, strlen(text) - 4));
	return path.space != NULL && strcmp(path.space, "params") == 0 && path.rest[0] == '\0'
			   ? path.name
			   : NULL;
}

/* The marker of a certain reference in this syntax that starts here, or NULL. */
static const Marker *
marker_starting_at(const MarkerNames *names, const Syntax *syntax, const char *at)
{
	char text[MAX_REFERENCE_LENGTH + 1] = {0};
	ForeignReference reference;
	char *close;

	if (!syntax->is_certain || strncmp(at, syntax->open, strlen(syntax->open)) != 0)
		return NULL;
	memcpy(text, at, strnlen(at, MAX_REFERENCE_LENGTH));
	close = strstr(text, syntax->close);
	if (close == NULL)
		return NULL;
	close[strlen(syntax->close)] = '\0';
	reference = foreign_reference_read(names, text);
	return reference.is_certain ? reference.marker : NULL;
}

const Marker *
foreign_reference_find_within(const MarkerNames *names, const char *string)
{
	const Marker *marker = NULL;

	for (const char *at = string; *at != '\0' && marker == NULL; at++)
	{
		CHECK_FOR_INTERRUPTS();
		for (size_t i = 0; i < lengthof(syntaxes) && marker == NULL; i++)
			marker = marker_starting_at(names, &syntaxes[i], at);
	}
	return marker;
}
