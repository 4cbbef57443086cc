#set page(paper: "a4", margin: 22mm, numbering: "1")
#set document(title: "Sleep, study and the exam")
#set text(size: 10.95pt, font: ("New Computer Modern",), lang: "en")
#set par(leading: 0.6em, spacing: 0.95em)
#set math.mat(delim: "[", row-gap: 0.6em, column-gap: 1em)
#set math.cases(gap: 0.4em)
#show math.equation: set text(weight: 400)
#show math.equation.where(block: true): set block(breakable: true, spacing: 1.15em)
#show math.equation.where(block: true): set par(leading: 0.75em)
#show math.equation.where(block: false): box
#show raw: set text(size: 7.8pt)
#let framed(body) = box(stroke: 0.4pt, inset: 0.35em, text(top-edge: "bounds", bottom-edge: "bounds", body))
#let centred(body, long: false) = align(center, block(breakable: long, spacing: 1.1em, body))
#let xy(point) = point.map(length => length * 1pt)
#let disc(centre, radius, line, fill, thickness) = place(
  top + left, dx: (centre.at(0) - radius) * 1pt, dy: (centre.at(1) - radius) * 1pt,
  circle(radius: radius * 1pt, fill: rgb(fill), stroke: thickness * 1pt + rgb(line)),
)
#let outline(points) = (curve.move(xy(points.first())), ..points.slice(1).map(p => curve.line(xy(p))))
#let trace(points, line, thickness, dashed) = place(top + left, curve(
  stroke: (paint: rgb(line), thickness: thickness * 1pt, join: "round", dash: if dashed { (3pt, 3pt) }),
  ..outline(points),
))
#let area(rings, fill) = place(top + left, curve(
  fill: rgb(fill), fill-rule: "even-odd", stroke: none,
  ..rings.map(ring => (..outline(ring), curve.close(mode: "straight"))).flatten(),
))
#let tag(point, size, share, colour, backdrop, body) = context {
  let edges = if type(body) == str { (:) } else { (top-edge: "bounds", bottom-edge: "bounds") }
  let body = box(
    fill: if backdrop { white }, outset: (x: 1.5pt, y: 0.8pt),
    text(size: size * 1pt, fill: rgb(colour), ..edges, body),
  )
  let (width, height) = measure(body)
  let (x, y) = xy(point)
  place(top + left, dx: x - share * width, dy: y - height / 2, box(width: width + 1pt, body))
}

#set par(justify: true)
#show heading: set text(size: 1.15 * 10.95pt)
#show heading: set block(above: 1.6em, below: 0em)
#show heading: set par(justify: false)

#place(top + left, float: true, scope: "parent", clearance: 1.5em, par(justify: false, text(size: 1.55em, weight: "bold")[Sleep, study and the exam]))

= The network

#block(width: 100%, sticky: true, above: 1.5em)[*1\. Shape.*#h(1em)The network takes 2 inputs through 2 layers to one output.]

#centred(box(width: 357.7pt, height: 138.1pt, {
  trace(((82.0, 37.1), (179.4, 53.9),), "ECB78C", 0.45, false)
  area((((182.4, 54.4), (178.5, 52.2), (179.4, 53.9), (178.0, 55.2),),), "ECB78C")
  trace(((82.0, 75.9), (179.4, 59.1),), "ECB78C", 0.45, false)
  area((((182.4, 58.6), (178.0, 57.8), (179.4, 59.1), (178.5, 60.8),),), "ECB78C")
  trace(((80.8, 40.7), (180.9, 92.4),), "8CD3C0", 0.45, false)
  area((((183.6, 93.8), (180.5, 90.5), (180.9, 92.4), (179.2, 93.2),),), "8CD3C0")
  trace(((82.0, 80.1), (179.4, 96.9),), "8CD3C0", 0.45, false)
  area((((182.4, 97.4), (178.5, 95.2), (179.4, 96.9), (178.0, 98.2),),), "8CD3C0")
  trace(((206.5, 17.6), (305.0, 51.5),), "7D7D7D", 0.45, false)
  area((((307.9, 52.4), (304.4, 49.6), (305.0, 51.5), (303.4, 52.5),),), "7D7D7D")
  trace(((207.2, 56.5), (304.2, 56.5),), "7D7D7D", 0.45, false)
  area((((307.2, 56.5), (303.0, 55.0), (304.2, 56.5), (303.0, 58.0),),), "7D7D7D")
  trace(((206.5, 95.4), (305.0, 61.5),), "7D7D7D", 0.45, false)
  area((((307.9, 60.6), (303.4, 60.5), (305.0, 61.5), (304.4, 63.4),),), "7D7D7D")
  trace(((82.0, 32.9), (178.8, 16.2),), "0072B2", 1.10, false)
  area((((182.4, 15.6), (177.1, 14.7), (178.8, 16.2), (177.7, 18.3),),), "0072B2")
  trace(((80.8, 72.3), (180.4, 20.9),), "0072B2", 1.10, false)
  area((((183.6, 19.2), (178.3, 19.9), (180.4, 20.9), (179.9, 23.1),),), "0072B2")
  disc((69.7, 35.0), 12.5, "000000", "FFFFFF", 0.55)
  disc((69.7, 78.0), 12.5, "000000", "FFFFFF", 0.55)
  disc((194.7, 13.5), 12.5, "0072B2", "FFFFFF", 1.10)
  disc((194.7, 56.5), 12.5, "D55E00", "FFFFFF", 1.10)
  disc((194.7, 99.5), 12.5, "009E73", "FFFFFF", 1.10)
  disc((319.7, 56.5), 12.5, "000000", "FFFFFF", 0.55)
  tag((69.7, 35.0), 10.0, 0.5, "000000", false, $attach(x, br: 1)$)
  tag((53.2, 35.0), 8.5, 1, "000000", false, "hours slept")
  tag((69.7, 78.0), 10.0, 0.5, "000000", false, $attach(x, br: 2)$)
  tag((53.2, 78.0), 8.5, 1, "000000", false, "hours studied")
  tag((69.7, 122.3), 7.8, 0.5, "6E6E6E", false, "input")
  tag((194.7, 13.5), 10.0, 0.5, "0072B2", false, $text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \]))$)
  tag((194.7, 56.5), 10.0, 0.5, "D55E00", false, $text(fill: #rgb("D55E00"), attach(a, br: 2, tr: \[ 1 \]))$)
  tag((194.7, 99.5), 10.0, 0.5, "009E73", false, $text(fill: #rgb("009E73"), attach(a, br: 3, tr: \[ 1 \]))$)
  tag((194.7, 122.3), 7.8, 0.5, "6E6E6E", false, "layer 1")
  tag((194.7, 132.8), 7.8, 0.5, "6E6E6E", false, $σ$)
  tag((319.7, 56.5), 10.0, 0.5, "000000", false, $attach(a, br: 1, tr: \[ 2 \])$)
  tag((336.2, 56.5), 8.5, 0, "000000", false, "score")
  tag((319.7, 122.3), 7.8, 0.5, "6E6E6E", false, "layer 2")
  tag((319.7, 132.8), 7.8, 0.5, "6E6E6E", false, $σ$)
  tag((125.9, 25.3), 7.6, 0.5, "000000", true, $text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \]))$)
  tag((125.9, 49.0), 7.6, 0.5, "000000", true, $text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \]))$)
}))

#centred(long: false, {
  set par(justify: false)
  table(
    columns: (auto, auto, auto, auto, auto, auto, ),
    align: (center + horizon, center + horizon, center + horizon, center + horizon, center + horizon, center + horizon, ),
    stroke: none, inset: (x: 0.55em, y: 0.52em),
    table.hline(stroke: 0.8pt),
    table.header([Layer], [Units], [Activation], [$attach(W, tr: \[ l \])$], [$attach(b, tr: \[ l \])$], [Parameters], ),
    table.hline(stroke: 0.5pt),
    [1], [3], [$σ$], [$3 × 2$], [$3 × 1$], [9], 
    [2], [1], [$σ$], [$1 × 3$], [$1 × 1$], [4], 
    table.hline(stroke: 0.8pt),
  )
})

#block(width: 100%, sticky: true, above: 1.5em)[*2\. Symbols.*#h(1em)These are the symbols used below.]

#centred(long: false, {
  set par(justify: false)
  table(
    columns: (auto, auto, ),
    align: (center + horizon, left + horizon, ),
    stroke: none, inset: (x: 0.55em, y: 0.52em),
    table.hline(stroke: 0.8pt),
    [$attach(x, br: 1)$], [hours slept], 
    [$attach(x, br: 2)$], [hours studied], 
    [$attach(w, br: i j, tr: \[ l \])$], [the weight to unit $i$ of layer $l$ from unit $j$ of layer $l − 1$], 
    [$attach(b, br: i, tr: \[ l \])$], [the bias of unit $i$ of layer $l$], 
    [$attach(z, br: i, tr: \[ l \])$], [that unit’s weighted sum], 
    [$attach(a, br: i, tr: \[ l \])$], [that unit’s output, or activation], 
    [$σ$], [the sigmoid, or logistic function], 
    [$attach(a, br: 1, tr: \[ 2 \])$], [score], 
    table.hline(stroke: 0.8pt),
  )
})

= From one neuron to one matrix product

#block(width: 100%, sticky: true, above: 1.5em)[*3\. One neuron.*#h(1em)The first unit of layer 1 multiplies each input by a weight, sums the products, and adds its bias. The activation $σ$ turns that sum into the unit’s output.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) = text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])) #h(2.00em) text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \])) = σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*4\. Every neuron.*#h(1em)Each of the 3 units reads the same inputs, with weights of its own.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) & = text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])) & wide text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \])) & = σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) \
  text(fill: #rgb("D55E00"), attach(z, br: 2, tr: \[ 1 \])) & = text(fill: #rgb("D55E00"), attach(w, br: 2 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("D55E00"), attach(w, br: 2 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("D55E00"), attach(b, br: 2, tr: \[ 1 \])) & wide text(fill: #rgb("D55E00"), attach(a, br: 2, tr: \[ 1 \])) & = σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("D55E00"), attach(z, br: 2, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) \
  text(fill: #rgb("009E73"), attach(z, br: 3, tr: \[ 1 \])) & = text(fill: #rgb("009E73"), attach(w, br: 3 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("009E73"), attach(w, br: 3 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("009E73"), attach(b, br: 3, tr: \[ 1 \])) & wide text(fill: #rgb("009E73"), attach(a, br: 3, tr: \[ 1 \])) & = σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("009E73"), attach(z, br: 3, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*5\. A sum.*#h(1em)The terms differ only in the input $j$, and the lines only in the unit $i$\. So one formula says it all.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, br: i, tr: \[ 1 \]) = attach(sum, b: j = 1, t: 2) attach(w, br: i j, tr: \[ 1 \]) attach(x, br: j) + attach(b, br: i, tr: \[ 1 \]) #h(2.00em) attach(a, br: i, tr: \[ 1 \]) = σ class("opening", stretch(\(, size: #1.15em)) attach(z, br: i, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*6\. A dot product.*#h(1em)Gather the weights of unit $i$ in a vector $attach(w, br: i, tr: \[ 1 \])$, and the inputs in $x$\. Multiplying them in pairs and adding up is their dot product.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, br: i, tr: \[ 1 \]) & = mat(attach(w, br: i 1, tr: \[ 1 \]), attach(w, br: i 2, tr: \[ 1 \]) ) #h(0.17em) mat(attach(x, br: 1) ; attach(x, br: 2) ) + attach(b, br: i, tr: \[ 1 \]) = class("opening", stretch(\(, size: #1.15em)) attach(w, br: i, tr: \[ 1 \]) attach(class("closing", stretch(\), size: #1.15em)), tr: class("normal", ⊤)) x + attach(b, br: i, tr: \[ 1 \]) $)

#block(width: 100%, sticky: true, above: 1.5em)[*7\. Stack the neurons.*#h(1em)Each unit’s weights become one row of $attach(W, tr: \[ 1 \])$\. A matrix product takes all the dot products at once.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ underbrace(mat(text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) ; text(fill: #rgb("D55E00"), attach(z, br: 2, tr: \[ 1 \])) ; text(fill: #rgb("009E73"), attach(z, br: 3, tr: \[ 1 \])) ), attach(z, tr: \[ 1 \]) #h(0.25em) \( 3 × 1 \)) & = underbrace(mat(text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])), text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) ; text(fill: #rgb("D55E00"), attach(w, br: 2 1, tr: \[ 1 \])), text(fill: #rgb("D55E00"), attach(w, br: 2 2, tr: \[ 1 \])) ; text(fill: #rgb("009E73"), attach(w, br: 3 1, tr: \[ 1 \])), text(fill: #rgb("009E73"), attach(w, br: 3 2, tr: \[ 1 \])) ), attach(W, tr: \[ 1 \]) #h(0.25em) \( 3 × 2 \)) #h(0.50em) underbrace(mat(attach(x, br: 1) ; attach(x, br: 2) ), x #h(0.25em) \( 2 × 1 \)) + underbrace(mat(text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])) ; text(fill: #rgb("D55E00"), attach(b, br: 2, tr: \[ 1 \])) ; text(fill: #rgb("009E73"), attach(b, br: 3, tr: \[ 1 \])) ), attach(b, tr: \[ 1 \]) #h(0.25em) \( 3 × 1 \)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*8\. The layer equation.*#h(1em)With names in place of the arrays, the whole layer is one line. $σ$ acts on each entry of $attach(z, tr: \[ 1 \])$ separately.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ #framed($display(attach(z, tr: \[ 1 \]) = attach(W, tr: \[ 1 \]) x + attach(b, tr: \[ 1 \]) #h(2.00em) attach(a, tr: \[ 1 \]) = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)))$) $)

#block(width: 100%, sticky: true, above: 1.5em)[*9\. Layer after layer.*#h(1em)Layer 2 does the same with $attach(a, tr: \[ 1 \])$ as its input, and has one unit.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, br: 1, tr: \[ 2 \]) & = attach(w, br: 1 1, tr: \[ 2 \]) text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \])) + attach(w, br: 1 2, tr: \[ 2 \]) text(fill: #rgb("D55E00"), attach(a, br: 2, tr: \[ 1 \])) + attach(w, br: 1 3, tr: \[ 2 \]) text(fill: #rgb("009E73"), attach(a, br: 3, tr: \[ 1 \])) + attach(b, br: 1, tr: \[ 2 \]) & wide attach(a, br: 1, tr: \[ 2 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(z, br: 1, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true)[As matrices:]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, tr: \[ 2 \]) = attach(W, tr: \[ 2 \]) attach(a, tr: \[ 1 \]) + attach(b, tr: \[ 2 \]) #h(2.00em) attach(a, tr: \[ 2 \]) = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*10\. The general rule.*#h(1em)Any dense layer $l$ has $attach(n, tr: \[ l \])$ units, and reads the $attach(n, tr: \[ l − 1 \])$ outputs of the layer before. The chain starts from $attach(a, tr: \[ 0 \]) = x$\.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(a, br: i, tr: \[ l \]) = σ class("opening", stretch(\(, size: #2.95em)) attach(sum, b: j = 1, t: attach(n, tr: \[ l − 1 \])) attach(w, br: i j, tr: \[ l \]) attach(a, br: j, tr: \[ l − 1 \]) + attach(b, br: i, tr: \[ l \]) class("closing", stretch(\), size: #2.95em)) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ #framed($display(attach(z, tr: \[ l \]) = attach(W, tr: \[ l \]) attach(a, tr: \[ l − 1 \]) + attach(b, tr: \[ l \]) #h(2.00em) attach(a, tr: \[ l \]) = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ l \]) class("closing", stretch(\), size: #1.15em)))$) $)

#block(width: 100%, sticky: true, above: 1.5em)[*11\. The network as one function.*#h(1em)Each layer is a function of its input.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(op("layer"), br: 1) \( x \) & = σ class("opening", stretch(\(, size: #1.15em)) attach(W, tr: \[ 1 \]) x + attach(b, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) & wide attach(op("layer"), br: 2) class("opening", stretch(\(, size: #1.15em)) attach(a, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) & = σ class("opening", stretch(\(, size: #1.15em)) attach(W, tr: \[ 2 \]) attach(a, tr: \[ 1 \]) + attach(b, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true)[The network applies one after another.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ op("model") \( x \) & = attach(op("layer"), br: 2) \( attach(op("layer"), br: 1) \( x \) \) = σ class("opening", stretch(\(, size: #1.15em)) attach(W, tr: \[ 2 \]) #h(0.17em) σ class("opening", stretch(\(, size: #1.15em)) attach(W, tr: \[ 1 \]) x + attach(b, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) + attach(b, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true)[Written out in full, with nothing but inputs and parameters:]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(a, br: 1, tr: \[ 2 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(w, br: 1 1, tr: \[ 2 \]) #h(0.17em) σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) + attach(w, br: 1 2, tr: \[ 2 \]) #h(0.17em) σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("D55E00"), attach(w, br: 2 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("D55E00"), attach(w, br: 2 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("D55E00"), attach(b, br: 2, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) \
   & quad "" + attach(w, br: 1 3, tr: \[ 2 \]) #h(0.17em) σ class("opening", stretch(\(, size: #1.15em)) text(fill: #rgb("009E73"), attach(w, br: 3 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("009E73"), attach(w, br: 3 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("009E73"), attach(b, br: 3, tr: \[ 1 \])) class("closing", stretch(\), size: #1.15em)) + attach(b, br: 1, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*12\. Many examples.*#h(1em)With $m$ examples, where $attach(x, tr: \( i \))$ is example $i$, a loop repeats the layer equation for each. The parameters stay the same.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, tr: \[ 1 \] \( i \)) = attach(W, tr: \[ 1 \]) attach(x, tr: \( i \)) + attach(b, tr: \[ 1 \]) #h(2.00em) attach(a, tr: \[ 1 \] \( i \)) = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ 1 \] \( i \)) class("closing", stretch(\), size: #1.15em)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*13\. All examples at once.*#h(1em)Make each example a column of $X$\.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ underbrace(X, 2 × m) & = mat(class("normal", |), , class("normal", |) ; attach(x, tr: \( 1 \)), ⋯, attach(x, tr: \( m \)) ; class("normal", |), , class("normal", |) ) $)

#block(width: 100%, sticky: true)[A matrix product treats each column separately, so one product does the whole loop. The bias is added to every column.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ underbrace(attach(Z, tr: \[ 1 \]), 3 × m) & = underbrace(attach(W, tr: \[ 1 \]), 3 × 2) #h(0.50em) underbrace(X, 2 × m) + underbrace(attach(b, tr: \[ 1 \]), 3 × 1) & wide attach(A, tr: \[ 1 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(Z, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) \
  underbrace(attach(Z, tr: \[ 2 \]), 1 × m) & = underbrace(attach(W, tr: \[ 2 \]), 1 × 3) #h(0.50em) underbrace(attach(A, tr: \[ 1 \]), 3 × m) + underbrace(attach(b, tr: \[ 2 \]), 1 × 1) & wide attach(A, tr: \[ 2 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(Z, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) $)

= With numbers

#block(width: 100%, sticky: true, above: 1.5em)[*14\. A worked example.*#h(1em)Each line uses the numbers printed above it, and $≈$ marks rounding. The input is:]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(x, br: 1) & = 3 & wide attach(x, br: 2) & = 5 $)

#block(width: 100%, sticky: true)[Then, layer by layer:]

#block(breakable: false, width: 100%, spacing: 1.15em, $ text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) & = text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])) = text(fill: #rgb("0072B2"), 0.2) dot 3 + \( text(fill: #rgb("0072B2"), class("unary", −) 0.4) \) dot 5 + text(fill: #rgb("0072B2"), 0.1) = text(fill: #rgb("0072B2"), class("unary", −) 1.3) & wide text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \])) & = σ \( text(fill: #rgb("0072B2"), class("unary", −) 1.3) \) ≈ text(fill: #rgb("0072B2"), 0.214) \
  text(fill: #rgb("D55E00"), attach(z, br: 2, tr: \[ 1 \])) & = text(fill: #rgb("D55E00"), attach(w, br: 2 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("D55E00"), attach(w, br: 2 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("D55E00"), attach(b, br: 2, tr: \[ 1 \])) = text(fill: #rgb("D55E00"), 0.5) dot 3 + text(fill: #rgb("D55E00"), 0.1) dot 5 − text(fill: #rgb("D55E00"), 0.5) = text(fill: #rgb("D55E00"), 1.5) & wide text(fill: #rgb("D55E00"), attach(a, br: 2, tr: \[ 1 \])) & = σ \( text(fill: #rgb("D55E00"), 1.5) \) ≈ text(fill: #rgb("D55E00"), 0.818) \
  text(fill: #rgb("009E73"), attach(z, br: 3, tr: \[ 1 \])) & = text(fill: #rgb("009E73"), attach(w, br: 3 1, tr: \[ 1 \])) attach(x, br: 1) + text(fill: #rgb("009E73"), attach(w, br: 3 2, tr: \[ 1 \])) attach(x, br: 2) + text(fill: #rgb("009E73"), attach(b, br: 3, tr: \[ 1 \])) = \( text(fill: #rgb("009E73"), class("unary", −) 0.3) \) dot 3 + text(fill: #rgb("009E73"), 0.6) dot 5 − text(fill: #rgb("009E73"), 1.2) = text(fill: #rgb("009E73"), 0.9) & wide text(fill: #rgb("009E73"), attach(a, br: 3, tr: \[ 1 \])) & = σ \( text(fill: #rgb("009E73"), 0.9) \) ≈ text(fill: #rgb("009E73"), 0.711) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, br: 1, tr: \[ 2 \]) & = attach(w, br: 1 1, tr: \[ 2 \]) text(fill: #rgb("0072B2"), attach(a, br: 1, tr: \[ 1 \])) + attach(w, br: 1 2, tr: \[ 2 \]) text(fill: #rgb("D55E00"), attach(a, br: 2, tr: \[ 1 \])) + attach(w, br: 1 3, tr: \[ 2 \]) text(fill: #rgb("009E73"), attach(a, br: 3, tr: \[ 1 \])) + attach(b, br: 1, tr: \[ 2 \]) ≈ \( class("unary", −) 0.6 \) dot text(fill: #rgb("0072B2"), 0.214) + 0.7 dot text(fill: #rgb("D55E00"), 0.818) + 0.9 dot text(fill: #rgb("009E73"), 0.711) − 0.2 = 0.8841 $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(a, br: 1, tr: \[ 2 \]) & ≈ σ \( 0.8841 \) ≈ 0.708 $)

#block(width: 100%, sticky: true)[With no rounding on the way, $attach(z, br: 1, tr: \[ 2 \]) ≈ 0.8837$\.]

#block(width: 100%, sticky: true)[Here are the same weights and outputs in the diagram. A thicker edge has a larger weight, and a dashed one a negative weight.]

#centred(box(width: 361.4pt, height: 141.8pt, {
  trace(((85.8, 34.5), (179.3, 18.4),), "84BBDA", 0.57, false)
  area((((182.4, 17.8), (177.9, 17.0), (179.3, 18.4), (178.4, 20.1),),), "84BBDA")
  trace(((84.4, 73.3), (180.8, 23.5),), "E7A46F", 0.78, true)
  area((((183.8, 22.0), (178.9, 22.6), (180.8, 23.5), (180.4, 25.6),),), "E7A46F")
  trace(((85.8, 39.3), (179.0, 55.4),), "64A9D0", 0.89, false)
  area((((182.4, 56.0), (178.0, 53.5), (179.0, 55.4), (177.4, 56.8),),), "64A9D0")
  trace(((85.8, 77.5), (179.4, 61.3),), "8EC1DD", 0.46, false)
  area((((182.4, 60.8), (178.0, 60.1), (179.4, 61.3), (178.5, 63.0),),), "8EC1DD")
  trace(((84.4, 43.5), (180.9, 93.3),), "E9AA79", 0.68, true)
  area((((183.8, 94.8), (180.5, 91.3), (180.9, 93.3), (179.1, 94.2),),), "E9AA79")
  trace(((85.8, 82.3), (178.9, 98.4),), "59A3CD", 1.00, false)
  area((((182.4, 99.0), (177.9, 96.4), (178.9, 98.4), (177.3, 99.9),),), "59A3CD")
  trace(((210.2, 20.1), (304.4, 52.5),), "E08944", 1.22, true)
  area((((308.0, 53.7), (303.7, 50.3), (304.4, 52.5), (302.5, 53.8),),), "E08944")
  trace(((211.0, 58.4), (303.3, 58.4),), "3690C2", 1.36, false)
  area((((307.2, 58.4), (301.8, 56.5), (303.3, 58.4), (301.8, 60.3),),), "3690C2")
  trace(((210.2, 96.7), (304.1, 64.4),), "1980BA", 1.65, false)
  area((((308.0, 63.1), (301.9, 63.0), (304.1, 64.4), (303.2, 66.9),),), "1980BA")
  disc((71.6, 36.9), 14.4, "000000", "FFFFFF", 0.55)
  disc((71.6, 79.9), 14.4, "000000", "FFFFFF", 0.55)
  disc((196.6, 15.4), 14.4, "000000", "FFFFFF", 0.55)
  disc((196.6, 58.4), 14.4, "000000", "FFFFFF", 0.55)
  disc((196.6, 101.4), 14.4, "000000", "FFFFFF", 0.55)
  disc((321.6, 58.4), 14.4, "000000", "FFFFFF", 0.55)
  tag((71.6, 36.9), 10.0, 0.5, "000000", false, $3$)
  tag((53.2, 36.9), 8.5, 1, "000000", false, "hours slept")
  tag((71.6, 79.9), 10.0, 0.5, "000000", false, $5$)
  tag((53.2, 79.9), 8.5, 1, "000000", false, "hours studied")
  tag((71.6, 126.0), 7.8, 0.5, "6E6E6E", false, "input")
  tag((196.6, 15.4), 10.0, 0.5, "000000", false, $0.214$)
  tag((196.6, 58.4), 10.0, 0.5, "000000", false, $0.818$)
  tag((196.6, 101.4), 10.0, 0.5, "000000", false, $0.711$)
  tag((196.6, 126.0), 7.8, 0.5, "6E6E6E", false, "layer 1")
  tag((196.6, 136.6), 7.8, 0.5, "6E6E6E", false, $σ$)
  tag((321.6, 58.4), 10.0, 0.5, "000000", false, $0.708$)
  tag((340.0, 58.4), 8.5, 0, "000000", false, "score")
  tag((321.6, 126.0), 7.8, 0.5, "6E6E6E", false, "layer 2")
  tag((321.6, 136.6), 7.8, 0.5, "6E6E6E", false, $σ$)
  tag((127.8, 27.2), 7.6, 0.5, "000000", true, $0.2$)
  tag((145.3, 41.8), 7.6, 0.5, "000000", true, $class("unary", −) 0.4$)
  tag((119.1, 45.1), 7.6, 0.5, "000000", true, $0.5$)
  tag((119.1, 71.7), 7.6, 0.5, "000000", true, $0.1$)
  tag((145.3, 74.9), 7.6, 0.5, "000000", true, $class("unary", −) 0.3$)
  tag((127.8, 89.6), 7.6, 0.5, "000000", true, $0.6$)
  tag((252.8, 34.7), 7.6, 0.5, "000000", true, $class("unary", −) 0.6$)
  tag((252.8, 58.4), 7.6, 0.5, "000000", true, $0.7$)
  tag((252.8, 82.0), 7.6, 0.5, "000000", true, $0.9$)
}))

#block(width: 100%, sticky: true, above: 1.5em)[*15\. As matrices.*#h(1em)The matrix form does the same arithmetic, a layer at a time.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, tr: \[ 1 \]) & = attach(W, tr: \[ 1 \]) x + attach(b, tr: \[ 1 \]) = mat(text(fill: #rgb("0072B2"), 0.2), text(fill: #rgb("0072B2"), class("unary", −) 0.4) ; text(fill: #rgb("D55E00"), 0.5), text(fill: #rgb("D55E00"), 0.1) ; text(fill: #rgb("009E73"), class("unary", −) 0.3), text(fill: #rgb("009E73"), 0.6) ) #h(0.17em) mat(3 ; 5 ) + mat(text(fill: #rgb("0072B2"), 0.1) ; text(fill: #rgb("D55E00"), class("unary", −) 0.5) ; text(fill: #rgb("009E73"), class("unary", −) 1.2) ) = mat(text(fill: #rgb("0072B2"), class("unary", −) 1.3) ; text(fill: #rgb("D55E00"), 1.5) ; text(fill: #rgb("009E73"), 0.9) ) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(a, tr: \[ 1 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) ≈ mat(text(fill: #rgb("0072B2"), 0.214) ; text(fill: #rgb("D55E00"), 0.818) ; text(fill: #rgb("009E73"), 0.711) ) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, tr: \[ 2 \]) & = attach(W, tr: \[ 2 \]) attach(a, tr: \[ 1 \]) + attach(b, tr: \[ 2 \]) ≈ mat(class("unary", −) 0.6, 0.7, 0.9 ) #h(0.17em) mat(text(fill: #rgb("0072B2"), 0.214) ; text(fill: #rgb("D55E00"), 0.818) ; text(fill: #rgb("009E73"), 0.711) ) + mat(class("unary", −) 0.2 ) = mat(0.8841 ) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(a, tr: \[ 2 \]) & = σ class("opening", stretch(\(, size: #1.15em)) attach(z, tr: \[ 2 \]) class("closing", stretch(\), size: #1.15em)) ≈ mat(0.708 ) $)

#block(width: 100%, sticky: false)[With no rounding on the way, $attach(z, br: 1, tr: \[ 2 \]) ≈ 0.8837$\.]

#block(width: 100%, sticky: true, above: 1.5em)[*16\. Each example, layer by layer.*#h(1em)Each layer gives an example a new representation.]

#centred(long: false, {
  set par(justify: false)
  table(
    columns: (auto, auto, auto, auto, auto, ),
    align: (left + horizon, center + horizon, center + horizon, center + horizon, center + horizon, ),
    stroke: none, inset: (x: 0.55em, y: 0.52em),
    table.hline(stroke: 0.8pt),
    table.header([Example], [$x$], [$attach(a, tr: \[ 1 \])$], [$attach(a, tr: \[ 2 \])$], [Expected], ),
    table.hline(stroke: 0.5pt),
    [1], [\($3$, $5$)], [\($0.214$, $0.818$, $0.711$)], [$0.708$], [$0.75$], 
    table.hline(stroke: 0.8pt),
  )
})

= A closer look

#block(width: 100%, sticky: true, above: 1.5em)[*17\. The activations.*#h(1em)This is the activation, and its curve.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ σ \( z \) & = frac(1, 1 + attach(e, tr: class("unary", −) z)) $)

#centred(box(width: 150.0pt, height: 105.0pt, {
  trace(((78.6, 78.0), (78.6, 16.0),), "C5C5C5", 0.40, false)
  trace(((17.2, 74.7), (140.0, 74.7),), "C5C5C5", 0.40, false)
  trace(((17.2, 73.7), (26.5, 72.9), (33.4, 71.9), (39.6, 70.7), (45.0, 69.1), (49.7, 67.4), (54.3, 65.3), (58.9, 62.7), (63.6, 59.6), (69.0, 55.4), (76.7, 48.7), (86.7, 39.8), (92.1, 35.5), (96.8, 32.3), (101.4, 29.5), (106.0, 27.2), (110.7, 25.4), (116.1, 23.7), (122.2, 22.3), (129.2, 21.3), (137.7, 20.4), (140.0, 20.3),), "0072B2", 1.10, false)
  trace(((17.2, 78.0), (17.2, 80.5),), "6E6E6E", 0.40, false)
  tag((17.2, 87.0), 8.0, 0.5, "000000", false, $class("unary", −) 4$)
  trace(((47.9, 78.0), (47.9, 80.5),), "6E6E6E", 0.40, false)
  tag((47.9, 87.0), 8.0, 0.5, "000000", false, $class("unary", −) 2$)
  trace(((78.6, 78.0), (78.6, 80.5),), "6E6E6E", 0.40, false)
  tag((78.6, 87.0), 8.0, 0.5, "000000", false, $0$)
  trace(((109.3, 78.0), (109.3, 80.5),), "6E6E6E", 0.40, false)
  tag((109.3, 87.0), 8.0, 0.5, "000000", false, $2$)
  trace(((140.0, 78.0), (140.0, 80.5),), "6E6E6E", 0.40, false)
  tag((140.0, 87.0), 8.0, 0.5, "000000", false, $4$)
  trace(((14.7, 74.7), (17.2, 74.7),), "6E6E6E", 0.40, false)
  tag((12.7, 74.7), 8.0, 1, "000000", false, $0$)
  trace(((14.7, 47.0), (17.2, 47.0),), "6E6E6E", 0.40, false)
  tag((12.7, 47.0), 8.0, 1, "000000", false, $0.5$)
  trace(((14.7, 19.3), (17.2, 19.3),), "6E6E6E", 0.40, false)
  tag((12.7, 19.3), 8.0, 1, "000000", false, $1$)
  tag((78.6, 99.0), 9.0, 0.5, "000000", false, $z$)
  tag((17.2, 7.0), 9.0, 0, "000000", false, $σ \( z \)$)
  trace(((17.2, 16.0), (140.0, 16.0), (140.0, 78.0), (17.2, 78.0), (17.2, 16.0),), "6E6E6E", 0.40, false)
}))

#block(width: 100%, sticky: true, above: 1.5em)[*18\. Counting the parameters.*#h(1em)A layer has a weight for each pair of a unit and an input, and a bias for each unit.]

#block(breakable: false, width: 100%, spacing: 1.15em, $  & \( 3 dot 2 + 3 \) + \( 1 dot 3 + 1 \) = 9 + 4 = 13 $)

#block(width: 100%, sticky: true, above: 1.5em)[*19\. Absorbing the bias.*#h(1em)Give the layer one more input, the constant $attach(tilde(x), br: 0) = 1$, and let its weight be the bias: $attach(tilde(w), br: i 0, tr: \[ 1 \]) = attach(b, br: i, tr: \[ 1 \])$\. The sum then starts from 0, and the layer is a single product.]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, br: i, tr: \[ 1 \]) = attach(sum, b: j = 0, t: 2) attach(tilde(w), br: i j, tr: \[ 1 \]) attach(tilde(x), br: j) #h(2.00em) attach(z, tr: \[ 1 \]) = attach(tilde(W), tr: \[ 1 \]) tilde(x) $)

#block(breakable: false, width: 100%, spacing: 1.15em, $ underbrace(mat(text(fill: #rgb("0072B2"), attach(z, br: 1, tr: \[ 1 \])) ; text(fill: #rgb("D55E00"), attach(z, br: 2, tr: \[ 1 \])) ; text(fill: #rgb("009E73"), attach(z, br: 3, tr: \[ 1 \])) ), attach(z, tr: \[ 1 \]) #h(0.25em) \( 3 × 1 \)) & = underbrace(mat(text(fill: #rgb("0072B2"), attach(b, br: 1, tr: \[ 1 \])), text(fill: #rgb("0072B2"), attach(w, br: 1 1, tr: \[ 1 \])), text(fill: #rgb("0072B2"), attach(w, br: 1 2, tr: \[ 1 \])) ; text(fill: #rgb("D55E00"), attach(b, br: 2, tr: \[ 1 \])), text(fill: #rgb("D55E00"), attach(w, br: 2 1, tr: \[ 1 \])), text(fill: #rgb("D55E00"), attach(w, br: 2 2, tr: \[ 1 \])) ; text(fill: #rgb("009E73"), attach(b, br: 3, tr: \[ 1 \])), text(fill: #rgb("009E73"), attach(w, br: 3 1, tr: \[ 1 \])), text(fill: #rgb("009E73"), attach(w, br: 3 2, tr: \[ 1 \])) ), attach(tilde(W), tr: \[ 1 \]) #h(0.25em) \( 3 × 3 \)) #h(0.50em) underbrace(mat(1 ; attach(x, br: 1) ; attach(x, br: 2) ), tilde(x) #h(0.25em) \( 3 × 1 \)) $)

#block(width: 100%, sticky: true, above: 1.5em)[*20\. Why the activation matters.*#h(1em)Suppose that layer 1 had no activation. Its sums would go straight into layer 2:]

#block(breakable: false, width: 100%, spacing: 1.15em, $ attach(z, tr: \[ 2 \]) & = attach(W, tr: \[ 2 \]) #h(0.17em) class("opening", stretch(\(, size: #1.15em)) attach(W, tr: \[ 1 \]) x + attach(b, tr: \[ 1 \]) class("closing", stretch(\), size: #1.15em)) + attach(b, tr: \[ 2 \]) = underbrace(attach(W, tr: \[ 2 \]) attach(W, tr: \[ 1 \]), class("normal", "one matrix")) x + underbrace(attach(W, tr: \[ 2 \]) attach(b, tr: \[ 1 \]) + attach(b, tr: \[ 2 \]), class("normal", "one bias")) $)

#block(width: 100%, sticky: false)[That is a single layer again. Without activations between them, any number of layers can do no more than one.]

#block(width: 100%, sticky: true, above: 1.5em)[*21\. In code.*#h(1em)Each index becomes a loop, and each matrix product replaces two of them. Python counts from 0; the sizes are n0, n1, n2\.]

#centred(grid(
  columns: 2, column-gutter: 18pt, align: left, inset: (y: 4pt),
  text(size: 9pt, emph[With loops]), text(size: 9pt, emph[With NumPy]), 
  grid.hline(stroke: 0.5pt),
  raw("z1 = [0] * n1\nfor i in range(n1):\n    for j in range(n0):\n        z1[i] += W1[i][j] * x[j]\n    z1[i] += b1[i]\na1 = [0] * n1\nfor i in range(n1):\n    a1[i] = sigmoid(z1[i])\n\nz2 = [0] * n2\nfor i in range(n2):\n    for j in range(n1):\n        z2[i] += W2[i][j] * a1[j]\n    z2[i] += b2[i]\na2 = [0] * n2\nfor i in range(n2):\n    a2[i] = sigmoid(z2[i])", lang: "python", block: true),
  raw("z1 = W1 @ x + b1\na1 = sigmoid(z1)\n\n\n\n\n\n\n\nz2 = W2 @ a1 + b2\na2 = sigmoid(z2)\n\n\n\n\n\n", lang: "python", block: true),
))

#block(width: 100%, sticky: true)[With an example in each column, the batch needs no loop at all.]

#centred(grid(
  columns: 1, column-gutter: 18pt, align: left, inset: (y: 4pt),
  text(size: 9pt, emph[For a batch]), 
  grid.hline(stroke: 0.5pt),
  raw("Z1 = W1 @ X + b1[:, None]\nA1 = sigmoid(Z1)\nZ2 = W2 @ A1 + b2[:, None]\nA2 = sigmoid(Z2)", lang: "python", block: true),
))

#block(width: 100%, sticky: true)[These are the functions that the lines call.]

#centred(grid(
  columns: 2, column-gutter: 18pt, align: left, inset: (y: 4pt),
  text(size: 9pt, emph[With loops]), text(size: 9pt, emph[With NumPy]), 
  grid.hline(stroke: 0.5pt),
  raw("def sigmoid(z):\n    e = math.exp(min(z, 40))\n    return e / (1 + e)", lang: "python", block: true),
  raw("def sigmoid(z):\n    e = np.exp(np.minimum(z, 40))\n    return e / (1 + e)", lang: "python", block: true),
))

#text(size: 0.8em, emph[Before these notes were written, chalknet expanded the matrix forms to the per-neuron equations, and ran the code against them in high precision. It then read 52 of the 52 displayed formulas back from their LaTeX, and evaluated both sides of each.])
// chalknet checksum 7622d4c50bc24c93
