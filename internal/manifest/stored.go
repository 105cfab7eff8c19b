package manifest

import (
	"encoding/json"
	"errors"
)

// A StoredBundle is a Bundle in a form that can be kept as JSON. It is stored data: see docs/stored-data.md.
type StoredBundle struct {
	Objects  []storedObject `json:"objects"`
	EmptyKey string         `json:"emptyKey,omitempty"`
}

type storedObject struct {
	Manifest json.RawMessage `json:"manifest"`
	// Unquoted is that of the object's Template.
	Unquoted []int `json:"unquoted,omitempty"`
}

// Stored returns what [StoredBundle.Restore] needs to give the same objects.
func (b Bundle) Stored() StoredBundle {
	stored := StoredBundle{EmptyKey: b.EmptyKey}
	for _, o := range b.Objects {
		object := storedObject{Manifest: o.Written()}
		if o.Template != nil {
			object.Unquoted = o.Template.unquoted
		}
		stored.Objects = append(stored.Objects, object)
	}
	return stored
}

// Restore checks each object as [Parse] does, since anyone may have edited what is stored.
func (s StoredBundle) Restore() (Bundle, error) {
	p := newParser()
	p.bundle.EmptyKey = s.EmptyKey
	for _, stored := range s.Objects {
		reader := newJSONReader(stored.Manifest, MaxNodes)
		body, err := reader.read(0)
		if err != nil {
			return Bundle{}, errors.New("an object is not JSON, or is past a limit")
		}
		markAt(body, stored.Unquoted)
		if err := p.addObject(body, nil, 0); err != nil {
			return Bundle{}, err
		}
	}
	return p.bundle, nil
}
