package manifest

import (
	"bytes"
	"strings"
)

// An outline is what one pass over YAML text can tell without parsing it.
//
// The YAML libraries have no limit on nodes, and spend about 170 bytes on each.
// One MiB of "{a,a,a," is a million nodes, so they must be counted before a
// library sees the text. To count punctuation would refuse a ConfigMap that
// holds a dashboard or a table, so the scan follows YAML just far enough to
// know where each scalar ends. It leaves syntax errors to the parser.
type outline struct {
	// nodes is at least the number of nodes, with aliases not expanded.
	nodes int
	// doubleQuoted has the start and end offsets of each such scalar.
	doubleQuoted [][2]int
	// unquotedReferences has the offset of each plain scalar that starts with a reference, and has no tag.
	unquotedReferences []int
}

// lineBreaks makes each line break of YAML 1.1 into \n, and keeps the offsets.
var lineBreaks = strings.NewReplacer("\r", "\n", "\u0085", "\n\n", "\u2028", "\n\n\n", "\u2029", "\n\n\n")

// outlineOf fails as soon as the text passes a limit.
func outlineOf(part []byte) (outline, error) {
	s := scanner{text: lineBreaks.Replace(string(part)), keyColumn: noColumn, outline: outline{nodes: 1}}
	for s.skipSpace(); s.at < len(s.text); s.skipSpace() {
		if s.column() == 0 && strings.HasPrefix(s.text[s.at:], "%TAG") {
			return outline{}, errTagDirective
		}
		s.scanToken()
		if s.nodes > MaxYAMLNodes {
			return outline{}, errYAMLTooBig
		}
		if len(s.indents)+len(s.brackets) > MaxDepth {
			return outline{}, errTooDeep
		}
	}
	return s.outline, nil
}

const (
	noColumn = -1
	// nodesPerComment accounts for the memory in which the parser keeps a comment.
	nodesPerComment = 2
)

type scanner struct {
	outline
	text          string
	at, lineStart int
	// indents has the column of each open block mapping and block list.
	indents []int
	// brackets has each open [ and {.
	brackets []byte
	// keyColumn is where the key would start if a colon came next.
	keyColumn int
	// tagEnd is where the next token after the latest tag starts.
	tagEnd int
}

func (s *scanner) column() int  { return s.at - s.lineStart }
func (s *scanner) inFlow() bool { return len(s.brackets) > 0 }

func (s *scanner) inFlowMapping() bool { return bytes.HasSuffix(s.brackets, []byte("{")) }

func (s *scanner) indent() int {
	if len(s.indents) == 0 {
		return noColumn
	}
	return s.indents[len(s.indents)-1]
}

// isAt reports whether the next byte is one of chars.
func (s *scanner) isAt(chars string) bool {
	return s.at < len(s.text) && strings.IndexByte(chars, s.text[s.at]) >= 0
}

// isAtWord reports whether word comes next, with white space or the end after it.
func (s *scanner) isAtWord(word string) bool {
	rest, found := strings.CutPrefix(s.text[s.at:], word)
	return found && (rest == "" || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

func (s *scanner) isAtDocumentMarker() bool {
	return s.column() == 0 && (s.isAtWord("---") || s.isAtWord("..."))
}

func (s *scanner) advance() {
	if s.isAt("\n") {
		s.lineStart = s.at + 1
		s.keyColumn = noColumn
	}
	s.at = min(s.at+1, len(s.text))
}

func (s *scanner) skipWhile(chars string) {
	for s.isAt(chars) {
		s.advance()
	}
}

func (s *scanner) skipUntil(chars string) {
	for s.at < len(s.text) && !s.isAt(chars) {
		s.advance()
	}
}

func (s *scanner) skipSpace() { s.skipWhile(" \t\n") }

// scanToken counts the places that an indicator makes for nodes, not the nodes
// themselves, since an empty place becomes a null node.
func (s *scanner) scanToken() {
	if s.isAt("#") || (s.column() == 0 && s.isAt("%")) {
		s.nodes += nodesPerComment
		s.skipUntil("\n")
		return
	}
	for !s.inFlow() && s.indent() > s.column() {
		s.indents = s.indents[:len(s.indents)-1]
	}

	switch {
	case s.isAtDocumentMarker():
		s.nodes++
		s.indents = nil
		s.at += len("---")
	case s.isAtWord("-"):
		s.nodes++
		s.startEntry(s.column())
	case s.isAtWord("?") || s.isAtWord(":") || (s.inFlow() && s.isAt("?:")):
		if !s.inFlowMapping() {
			s.nodes += 2
		}
		if s.isAt(":") && s.keyColumn != noColumn {
			s.startEntry(s.keyColumn)
		} else {
			s.startEntry(s.column())
		}
	case s.isAt(","):
		s.startFlowEntry()
	case s.isAt("]}"):
		s.brackets = s.brackets[:max(len(s.brackets)-1, 0)]
		s.advance()
	default:
		if s.keyColumn == noColumn {
			s.keyColumn = s.column()
		}
		s.scanNode()
	}
}

// startEntry passes the indicator of an entry that starts at a column.
func (s *scanner) startEntry(column int) {
	if !s.inFlow() {
		if column > s.indent() {
			s.indents = append(s.indents, column)
		}
		s.keyColumn = noColumn
	}
	s.advance()
}

func (s *scanner) startFlowEntry() {
	s.nodes++
	if s.inFlowMapping() {
		s.nodes++
	}
	s.advance()
}

func (s *scanner) scanNode() {
	const anchorCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	switch {
	case s.isAt("[{"):
		s.brackets = append(s.brackets, s.text[s.at])
		s.startFlowEntry()
	case s.isAt("&*"):
		s.advance()
		s.skipWhile(anchorCharacters)
	case s.isAt("!"):
		s.skipUntil(" \t\n")
		s.skipSpace()
		s.tagEnd = s.at
	case s.isAt("|>") && !s.inFlow():
		s.skipBlockScalar()
	case s.isAt("'"):
		s.skipSingleQuoted()
	case s.isAt(`"`):
		s.skipDoubleQuoted()
	default:
		s.skipPlainScalar()
	}
}

// skipSingleQuoted takes a doubled quote as the start of another scalar, which ends in the same place.
func (s *scanner) skipSingleQuoted() {
	s.advance()
	s.skipUntil("'")
	s.advance()
}

func (s *scanner) skipDoubleQuoted() {
	start := s.at
	s.advance()
	for s.skipUntil(`"\`); s.isAt(`\`); s.skipUntil(`"\`) {
		s.advance()
		s.advance()
	}
	s.advance()
	if len(s.doubleQuoted) <= s.nodes { // There are more only after a syntax error.
		s.doubleQuoted = append(s.doubleQuoted, [2]int{start, s.at})
	}
}

func (s *scanner) skipPlainScalar() {
	if s.isAt("$") && s.at != s.tagEnd && leadingReference.MatchString(s.text[s.at:]) {
		s.unquotedReferences = append(s.unquotedReferences, s.at)
	}
	s.advance()
	for s.at < len(s.text) && !s.isAtWord(":") {
		if s.inFlow() && s.isAt(",?[]{}") {
			return
		}
		if !s.isAt(" \t\n") {
			s.advance()
			continue
		}
		s.skipSpace()
		outdented := !s.inFlow() && s.column() <= s.indent()
		if outdented || s.isAt("#") || s.isAtDocumentMarker() {
			return
		}
	}
}

// skipBlockScalar passes a header such as "|-" or ">2", and the lines below it.
func (s *scanner) skipBlockScalar() {
	s.advance()
	s.skipWhile("+-")
	contentIndent := noColumn
	if s.isAt("123456789") {
		contentIndent = max(s.indent(), 0) + int(s.text[s.at]-'0')
	}
	s.skipUntil("\n")
	s.skipWhile(" \n")
	if contentIndent == noColumn {
		contentIndent = max(s.column(), s.indent()+1, 1)
	}
	for s.at < len(s.text) && s.column() >= contentIndent {
		s.skipUntil("\n")
		s.skipWhile(" \n")
	}
}
