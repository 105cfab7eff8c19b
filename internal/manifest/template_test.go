package manifest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

var testValues = map[string]Value{
	"cluster.name":                    {Text: "prod"},
	"cluster.endpoint.port":           {Text: "6443", IsJSON: true},
	"cluster.labels.example.com/zone": {Text: "1"},
	"cluster.variables.on":            {Text: "true", IsJSON: true},
	"cluster.variables.list":          {Text: `["a",1]`, IsJSON: true},
	"cluster.variables.mapping":       {Text: `[{"privileged":true}]`, IsJSON: true},
	"values.injection":                {Text: "x\"\nhostNetwork: true\n${cluster.name}"},
	"values.slash":                    {Text: "../a"},
	"values.binary":                   {Text: "\xff"},
	"values.large":                    {Text: strings.Repeat("a", 1<<20)},
	"values.token":                    {Text: "hunter2", Confidential: true},
}

func lookUpTestValue(reference Reference) (Value, error) {
	if value, found := testValues[reference.Name]; found {
		return value, nil
	}
	if reference.HasDefault {
		return Value{Text: reference.Default}, nil
	}
	return Value{}, fmt.Errorf("%s has no value", reference)
}

func parseTemplate(t *testing.T, text string) *Object {
	t.Helper()
	bundle, err := Parse(map[string][]byte{"key": []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return &bundle.Objects[0]
}

func TestSubstituteInAField(t *testing.T) {
	for name, test := range map[string]struct{ field, want, wantErr string }{
		"a string":                      {field: "${cluster.name}", want: `"prod"`},
		"a number takes its type":       {field: "${cluster.endpoint.port}", want: `6443`},
		"before a comment":              {field: "${cluster.endpoint.port} # the port", want: `6443`},
		"on the next line, with CRLF":   {field: "\r\n  ${cluster.variables.on}\r", want: `true`},
		"through an alias":              {field: "\n- &p ${cluster.endpoint.port}\n- *p\n- '${cluster.endpoint.port}'", want: `[6443,6443,"6443"]`},
		"a list of scalars":             {field: "${cluster.variables.list}", want: `["a",1]`},
		"a label that looks numeric":    {field: "${cluster.labels.example.com/zone}", want: `"1"`},
		"in double quotes":              {field: `"${cluster.endpoint.port}"`, want: `"6443"`},
		"with a tag":                    {field: "!!str ${cluster.endpoint.port}", want: `"6443"`},
		"in a block scalar":             {field: "|-\n  ${cluster.endpoint.port}", want: `"6443"`},
		"with more text":                {field: "${cluster.endpoint.port}0", want: `"64430"`},
		"two references":                {field: "${cluster.name}:${cluster.endpoint.port}", want: `"prod:6443"`},
		"beside a JSON escape":          {field: "\n- ${cluster.endpoint.port}\n- \"\\/\"", want: `[6443,"/"]`},
		"a default":                     {field: "${cluster.labels.tier:=small}", want: `"small"`},
		"an empty default":              {field: "${values.absent:=}", want: `""`},
		"an escape":                     {field: "$${cluster.name} $${HOME}", want: `"${cluster.name} ${HOME}"`},
		"other text":                    {field: "${HOME} $HOME $$ ${cluster.nmae} ${cluster.name", want: `"${HOME} $HOME $$ ${cluster.nmae} ${cluster.name"`},
		"a value that looks like YAML":  {field: "${values.injection}", want: `"x\"\nhostNetwork: true\n${cluster.name}"`},
		"a mapping in quotes":           {field: `"${cluster.variables.mapping}"`, want: `"[{\"privileged\":true}]"`},
		"an escape in a key":            {field: "\n  $${cluster.name}: a", want: `{"${cluster.name}":"a"}`},
		"a mapping":                     {field: "${cluster.variables.mapping}", wantErr: "would add fields"},
		"a reference in a key":          {field: "\n  ${cluster.name}: a", wantErr: "is in a key"},
		"a missing value":               {field: "a-${cluster.podCIDR}", wantErr: "${cluster.podCIDR} has no value"},
		"a value that is not text":      {field: "${values.binary}", wantErr: "not UTF-8"},
		"values that are far too large": {field: strings.Repeat("${values.large}", 1000), wantErr: "limit of 3 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			template := parseTemplate(t, "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\nspec: "+test.field+"\n")
			if bytes.Contains(template.JSON, []byte(unquotedMark)) {
				t.Errorf("the manifest as it is written has a mark: %q", template.JSON)
			}
			got, err := template.Substitute(lookUpTestValue)
			if test.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), test.wantErr) {
					t.Fatalf("got the error %v, want %q", err, test.wantErr)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if want := `{"apiVersion":"v1","kind":"Thing","metadata":{"name":"a"},"spec":` + test.want + `}`; string(got.JSON) != want {
				t.Errorf("got  %s\nwant %s", got.JSON, want)
			}
		})
	}
}

func TestSubstituteInNames(t *testing.T) {
	for name, test := range map[string]struct{ name, want, wantErr string }{
		"a label with a slash in its key": {name: "zone-${cluster.labels.example.com/zone}", want: "zone-1"},
		"a value with a slash":            {name: "${values.slash}", wantErr: "holds /"},
		"an empty value":                  {name: "${values.absent:=}", wantErr: "is missing"},
		"a number":                        {name: "${cluster.endpoint.port}", wantErr: "put it in quotes"},
		"a Secret's value":                {name: "${values.token}", wantErr: "comes from a Secret"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := parseTemplate(t, "apiVersion: v1\nkind: Thing\nmetadata:\n  name: "+test.name).Substitute(lookUpTestValue)
			switch {
			case err != nil && (test.wantErr == "" || !strings.Contains(err.Error(), test.wantErr)):
				t.Errorf("got the error %v, want %q", err, test.wantErr)
			case err == nil && got.Name != test.want:
				t.Errorf("got the name %q, want %q", got.Name, test.want)
			}
		})
	}
}

func TestStringDataIsSubstitutedBeforeItIsEncoded(t *testing.T) {
	got, err := parseTemplate(t, "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  token: ${values.token}").Substitute(lookUpTestValue)
	if err != nil {
		t.Fatal(err)
	}
	if want := `"data":{"token":"aHVudGVyMg=="}`; !strings.Contains(string(got.JSON), want) || !got.Confidential {
		t.Errorf("got %s, confidential: %t; want %s", got.JSON, got.Confidential, want)
	}
}

func TestNoValueChangesTheShapeOfADocument(t *testing.T) {
	template := parseTemplate(t, "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\nplain: ${values.x}\nquoted: 'a${values.x}'\n")
	pieces := []string{`"`, `'`, `\`, "\n", ": ", "{", "}", "- ", "#", "---", "${values.x}", "$${", "a", "\u2028", "\x00", unquotedMark}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var value string
		for range random.IntN(8) {
			value += pieces[random.IntN(len(pieces))]
		}
		got, err := template.Substitute(func(Reference) (Value, error) { return Value{Text: value}, nil })
		if err != nil {
			t.Fatal(err)
		}
		body := decode(got)
		if len(body.children) != 5 || body.getString("plain") != value || body.getString("quoted") != "a"+value {
			t.Fatalf("the value %q gave %s", value, got.JSON)
		}
	}
}

func TestWhatLooksLikeAReferenceIsNoticed(t *testing.T) {
	for field, want := range map[string]string{
		"${cluster.podCidr}":                    "${cluster.podCidr}",
		"${ cluster.name }":                     "${ cluster.name }",
		"${cluster.labels.tier:-small}":         "${cluster.labels.tier:-small}",
		"${cluster.name} $${cluster.x} ${HOME}": "",
	} {
		bundle, err := Parse(map[string][]byte{"key": []byte("apiVersion: v1\nkind: Thing\nmetadata: {name: a}\nspec: " + field)})
		if err != nil || bundle.Lookalike != want {
			t.Errorf("%s gave %q and %v, want %q", field, bundle.Lookalike, err, want)
		}
	}
}

func TestAnUnquotedReferenceInBracesIsExplained(t *testing.T) {
	_, err := Parse(map[string][]byte{"key": []byte("apiVersion: v1\nkind: Thing\nmetadata: {name: ${cluster.name}}\n")})
	if err == nil || !strings.Contains(err.Error(), "in quotes") {
		t.Errorf("got %v", err)
	}
}
