// Parts: a change as prompts of bounded size. A file is in them whole or not at all.

package main

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const (
	// maxPartSize is about 50,000 tokens, which leaves a model room to read on.
	maxPartSize     = 180_000
	defaultMaxParts = 8
)

type reviewPart struct {
	pieces []piece
	size   int
}

// piece is a file's patch, or some of one that no part could hold.
type piece struct {
	file *reviewFile
	text string
}

// splitIntoParts omits the files for which there is no room.
func splitIntoParts(files []*reviewFile, maxParts int) []*reviewPart {
	files = slices.DeleteFunc(slices.Clone(files), func(f *reviewFile) bool { return !f.pending() })
	p := &packer{maxParts: maxParts}
	for _, folder := range relatedFiles(files) {
		p.keepTogether(slices.Concat(folder...), maxPartSize*2/3)
		for _, family := range folder {
			p.keepTogether(family, 0)
			p.add(family)
		}
	}
	if p.left != nil { // then it matters more that the source gets in
		slices.SortStableFunc(files, func(a, b *reviewFile) int { return cmp.Compare(a.rank, b.rank) })
		p = &packer{maxParts: maxParts}
		p.add(files)
	}
	for _, f := range p.left {
		f.omitted = reasonNoRoom
	}
	return p.parts
}

// relatedFiles groups files by folder, and in that by stem. A test in a folder
// of tests joins the source of its stem.
func relatedFiles(files []*reviewFile) [][][]*reviewFile {
	homes := map[string]string{}
	for _, f := range files {
		if stem, _ := stemOf(f.name); f.rank == rankSource {
			homes[stem] = cmp.Or(homes[stem], path.Dir(f.name))
		}
	}
	folders := map[string]map[string][]*reviewFile{}
	for _, f := range files {
		stem, _ := stemOf(f.name)
		dir := path.Dir(f.name)
		if inFolder(testFolders, f.name) {
			dir = cmp.Or(homes[stem], dir)
		}
		if folders[dir] == nil {
			folders[dir] = map[string][]*reviewFile{}
		}
		folders[dir][stem] = append(folders[dir][stem], f)
	}
	var groups [][][]*reviewFile
	for _, dir := range sortedKeys(folders) {
		var families [][]*reviewFile
		for _, stem := range sortedKeys(folders[dir]) {
			families = append(families, folders[dir][stem])
		}
		groups = append(groups, families)
	}
	return groups
}

type packer struct {
	maxParts int
	parts    []*reviewPart
	left     []*reviewFile
}

// keepTogether starts a new part if only that can hold all the files. Each part
// is a paid prompt, so it does that only if the current part holds more than least bytes.
func (p *packer) keepTogether(files []*reviewFile, least int) {
	if len(p.parts) == 0 || len(p.parts) == p.maxParts {
		return
	}
	size, used := 0, p.parts[len(p.parts)-1].size
	for _, f := range files {
		size += len(f.patch)
	}
	if size <= maxPartSize && used+size > maxPartSize && used > least {
		p.parts = append(p.parts, &reviewPart{})
	}
}

func (p *packer) add(files []*reviewFile) {
	for _, f := range files {
		texts := []string{f.patch}
		if len(f.patch) > maxPartSize {
			texts = cutPatch(f.patch, maxPartSize/8)
		}
		if slices.ContainsFunc(texts, func(text string) bool { return len(text) > maxPartSize }) {
			f.omitted = reasonTooLarge // a single line is longer than a part
		} else if !p.place(f, texts) {
			p.left = append(p.left, f)
		}
	}
}

// place takes all the texts or none.
func (p *packer) place(f *reviewFile, texts []string) bool {
	var used []*reviewPart
	count := len(p.parts)
	for _, text := range texts {
		part := p.partFor(len(text))
		if part == nil {
			for i, part := range used {
				part.pieces, part.size = part.pieces[:len(part.pieces)-1], part.size-len(texts[i])
			}
			p.parts = p.parts[:count]
			return false
		}
		part.pieces, part.size = append(part.pieces, piece{f, text}), part.size+len(text)
		used = append(used, part)
	}
	return true
}

// partFor goes back to fill earlier parts only when there can be no new one.
func (p *packer) partFor(size int) *reviewPart {
	for i, part := range slices.Backward(p.parts) {
		if part.size+size <= maxPartSize && (i == len(p.parts)-1 || len(p.parts) == p.maxParts) {
			return part
		}
	}
	if len(p.parts) == p.maxParts {
		return nil
	}
	p.parts = append(p.parts, &reviewPart{})
	return p.parts[len(p.parts)-1]
}

func (p *reviewPart) diff() string {
	var out strings.Builder
	for _, piece := range p.pieces {
		out.WriteString(piece.text)
	}
	return out.String()
}
