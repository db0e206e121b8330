package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// anchor names a place between two lines.
type anchor struct {
	// description completes "there is no ...".
	description string
	// declaration is the function, method (as Type.Method) or type that holds the place.
	declaration string
	// find returns every place in the declaration that fits.
	find func(declaration ast.Node) []place
}

// place is the gap between two tokens, which must be on different lines.
type place struct{ after, before token.Pos }

func endOfStruct(name string) anchor {
	return anchor{"struct " + name, name, func(declaration ast.Node) []place {
		if spec, isType := declaration.(*ast.TypeSpec); isType {
			if body, isStruct := spec.Type.(*ast.StructType); isStruct {
				return []place{atEnd(body.Fields.Opening, body.Fields.List, body.Fields.Closing)}
			}
		}
		return nil
	}}
}

func endOfLiteral(function, typeName string) anchor {
	description := fmt.Sprintf("literal of %s in func %s", typeName, function)
	return anchor{description, function, func(declaration ast.Node) (places []place) {
		for node := range ast.Preorder(declaration) {
			if literal, isLiteral := node.(*ast.CompositeLit); isLiteral && literal.Type != nil && types.ExprString(literal.Type) == typeName {
				places = append(places, atEnd(literal.Lbrace, literal.Elts, literal.Rbrace))
			}
		}
		return places
	}}
}

func atEnd[Item ast.Node](opening token.Pos, items []Item, closing token.Pos) place {
	if len(items) > 0 {
		opening = items[len(items)-1].End()
	}
	return place{after: opening, before: closing}
}

func startOf(function string) anchor {
	return inBody("func "+function, function, func(body *ast.BlockStmt) []place { return []place{gap(body, 0)} })
}

// afterCall is the end of the function's own statement that contains the call, however deeply.
func afterCall(function, callee string) anchor {
	return nearCall(function, callee, 1)
}

// beforeCall is the start of that statement.
func beforeCall(function, callee string) anchor {
	return nearCall(function, callee, 0)
}

func nearCall(function, callee string, offset int) anchor {
	return inBody(fmt.Sprintf("call of %s in func %s", callee, function), function, func(body *ast.BlockStmt) (places []place) {
		for index, statement := range body.List {
			if calls(statement, callee) {
				places = append(places, gap(body, index+offset))
			}
		}
		return places
	})
}

func beforeFinalReturn(function string) anchor {
	return inBody("return at the end of func "+function, function, func(body *ast.BlockStmt) []place {
		if last := len(body.List) - 1; last >= 0 {
			if _, isReturn := body.List[last].(*ast.ReturnStmt); isReturn {
				return []place{gap(body, last)}
			}
		}
		return nil
	})
}

func inBody(description, function string, find func(*ast.BlockStmt) []place) anchor {
	return anchor{description, function, func(declaration ast.Node) []place {
		if function, isFunction := declaration.(*ast.FuncDecl); isFunction && function.Body != nil {
			return find(function.Body)
		}
		return nil
	}}
}

// gap is the place before the statement with this index, or at the end of the body.
func gap(body *ast.BlockStmt, index int) place {
	found := atEnd(body.Lbrace, body.List[:index], body.Rbrace)
	if index < len(body.List) {
		found.before = body.List[index].Pos()
	}
	return found
}

func calls(statement ast.Stmt, callee string) bool {
	for node := range ast.Preorder(statement) {
		if call, isCall := node.(*ast.CallExpr); isCall && types.ExprString(call.Fun) == callee {
			return true
		}
	}
	return false
}

// declarations returns a file's functions, methods, types, constants and variables by name.
func declarations(file *ast.File) map[string]ast.Node {
	all := map[string]ast.Node{}
	for _, declaration := range file.Decls {
		switch declaration := declaration.(type) {
		case *ast.FuncDecl:
			name := declaration.Name.Name
			if declaration.Recv != nil && len(declaration.Recv.List) == 1 {
				receiver := declaration.Recv.List[0].Type
				if pointer, isPointer := receiver.(*ast.StarExpr); isPointer {
					receiver = pointer.X
				}
				name = types.ExprString(receiver) + "." + name
			}
			all[name] = declaration
		case *ast.GenDecl:
			for _, spec := range declaration.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					all[spec.Name.Name] = spec
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						all[name.Name] = spec
					}
				}
			}
		}
	}
	return all
}

// missingNames returns those of the names that do not occur in the declaration before the place.
func missingNames(declaration ast.Node, at place, names []string) []string {
	names = slices.Clone(names)
	for node := range ast.Preorder(declaration) {
		if identifier, isIdentifier := node.(*ast.Ident); isIdentifier && identifier.Pos() < at.after {
			names = slices.DeleteFunc(names, func(name string) bool { return name == identifier.Name })
		}
	}
	return names
}
