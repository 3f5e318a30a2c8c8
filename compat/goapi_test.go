// Package compat holds what the last release promised, and compares the Go API with it. It has only tests.
package compat

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"

	// The first two make go test run the comparison again when they change.
	_ "github.com/heddle-scheduler/heddle/api/heddle/v1"
	_ "github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/baseline"
)

const module = "github.com/heddle-scheduler/heddle/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A baseline is Go declarations with no bodies. Unlike a compiler's export data, every later Go can read that.
func TestReleasedGoAPIIsKept(t *testing.T) {
	files := token.NewFileSet()
	compiled := compiledPackages(files)
	for path, file := range map[string]string{"client": "client.txt", "api/heddle/v1": "api.txt"} {
		t.Run(path, func(t *testing.T) {
			read := func(name string, source []byte) *types.Package {
				config := types.Config{Importer: compiled, IgnoreFuncBodies: true}
				pkg, err := config.Check(module+path, files, []*ast.File{must(parser.ParseFile(files, name, source, 0))}, nil)
				if err != nil {
					t.Fatalf("%s names what is gone, or is not public: %v", name, err)
				}
				return pkg
			}
			present := must(compiled.Import(module + path))
			for _, change := range apidiff.Changes(read(file, must(os.ReadFile(file))), present).Changes {
				// That constant is documented to rise.
				if !change.Compatible && !strings.HasPrefix(change.Message, "ShimProtocol: value changed") {
					t.Errorf("this breaks programs written against the last release: %s", change.Message)
				}
			}
			next := declarations(files, present)
			if read("the present API", next); bytes.Contains(next, []byte(module+"internal/")) {
				t.Error("the API shows a type of an internal package")
			}
			if baseline.Renewing() && !t.Failed() {
				if err := os.WriteFile(file, next, 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// compiledPackages imports the client, and all that it uses, from the build cache.
func compiledPackages(files *token.FileSet) types.Importer {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", module+"client")
	list.Stderr = os.Stderr
	exports := map[string]string{}
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

// declarations writes out what a package exports, apart from the generated code, which buf breaking covers.
func declarations(files *token.FileSet, pkg *types.Package) []byte {
	imports := map[string]string{}
	qualify := func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		imports[other.Path()] = other.Name()
		return other.Name()
	}
	var body strings.Builder
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() || strings.HasSuffix(filepath.Base(files.Position(object.Pos()).Filename), ".pb.go") {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			kind := types.TypeString(object.Type(), qualify)
			if strings.HasPrefix(kind, "untyped ") {
				kind = ""
			}
			fmt.Fprintf(&body, "const %s %s = %s\n", name, kind, object.Val().ExactString())
		case *types.TypeName:
			body.WriteString(typeDeclaration(object, qualify))
		default:
			fmt.Fprintln(&body, types.ObjectString(object, qualify))
		}
	}
	head := "// The exported declarations of the last release. compat/renew writes this file.\npackage " + pkg.Name() + "\n"
	for _, path := range slices.Sorted(maps.Keys(imports)) {
		head += fmt.Sprintf("import %s %q\n", imports[path], path)
	}
	// The compiler names the results of a function that ranges over an iterator.
	return must(format.Source([]byte(head + regexp.MustCompile(`#rv\d+ `).ReplaceAllString(body.String(), ""))))
}

func typeDeclaration(object *types.TypeName, qualify types.Qualifier) string {
	named, ok := object.Type().(*types.Named)
	if !ok {
		return types.ObjectString(object, qualify) + "\n"
	}
	var shape string
	if fields, ok := named.Underlying().(*types.Struct); ok {
		shape = "struct {\n"
		for field := range fields.Fields() {
			if field.Exported() && field.Embedded() {
				shape += types.TypeString(field.Type(), qualify) + "\n"
			} else if field.Exported() {
				shape += field.Name() + " " + types.TypeString(field.Type(), qualify) + "\n"
			}
		}
		// Whether == works is all that the other fields show.
		if !types.Comparable(named) {
			shape += "_ [0]func()\n"
		}
		shape += "}"
	} else {
		shape = types.TypeString(named.Underlying(), qualify)
	}
	var methods []string
	for method := range named.Methods() {
		if signature := method.Signature(); method.Exported() {
			receiver, rest := types.TypeString(signature.Recv().Type(), qualify), strings.TrimPrefix(types.TypeString(signature, qualify), "func")
			methods = append(methods, fmt.Sprintf("func (%s) %s%s\n", receiver, method.Name(), rest))
		}
	}
	slices.Sort(methods)
	return fmt.Sprintf("type %s %s\n%s", types.TypeString(named, qualify), shape, strings.Join(methods, ""))
}
