package manifest

import (
	"bytes"
	"cmp"
	"slices"
)

// A Document is the text between two --- lines, and the objects in it.
type Document struct {
	// Text is UTF-8, with the line breaks of Unix. It is as it was written otherwise, so
	// that a reference keeps its quotes, or its lack of them.
	Text    []byte
	Objects []Object
}

// Split reads a file as [Parse] reads a value, but with the limits on a source applied to each
// document alone. It leaves out the documents that have no object. name is for errors.
func Split(name string, file []byte) (documents []Document, err error) {
	p := newParser()
	p.key = name
	p.endOfPart = func(part []byte) {
		if len(p.bundle.Objects) > 0 {
			documents = append(documents, Document{Text: bytes.Clone(part), Objects: p.bundle.Objects})
		}
		p.bundle, p.documents, p.nodesLeft, p.aliasBudget = Bundle{}, 0, MaxNodes, MaxAliasBytes
	}
	text, err := p.textOf(file)
	if err != nil {
		return nil, &Error{Key: name, Problem: err.Error()}
	}
	if fault := p.readValue(text, file); fault != nil {
		fault.Key = name
		return nil, fault
	}
	return documents, nil
}

// SortDocuments puts first what other objects need, as Parse does within one value.
func SortDocuments(documents []Document) {
	rank := func(d Document) int { return slices.MinFunc(d.Objects, byRank).rank() }
	slices.SortStableFunc(documents, func(a, b Document) int { return cmp.Compare(rank(a), rank(b)) })
}

func byRank(a, b Object) int { return cmp.Compare(a.rank(), b.rank()) }
